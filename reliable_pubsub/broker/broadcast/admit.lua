-- Runs any script of admission/ on a broadcast channel. Then it wakes the listeners, and trims.
-- Arguments: that script's; history and history_ttl; and seen, the caller's mark, or nil.
-- Returns: the mark of the stream's end, and that script's reply.
--#include lua/rights
--#include broadcast/history
--#include schedule/due

check_rights()
check_era(args.seen)
if history.most ~= args.history or history.ttl ~= args.history_ttl then
  history.most, history.ttl = args.history, args.history_ttl
  call('HSET', meta, 'history', history.most, 'history_ttl', history.ttl)
end
if is_any_due() then admit_due() end

-- The stream waits for nobody, so only timers in Redis count towards MAX_BACKLOG.
if call('EXISTS', groups) == 0 then
  args.max_backlog = args.sent_at and args.max_backlog + call('XLEN', stream) or math.huge
end

local reply = (function()
--#wrapped
end)()

wake_listeners()
tidy()
return {last_mark(), reply}
