-- Withdraws a message from the schedule, if it is there, and frees its id either way.
-- Arguments: id, name; and token, which names the call, so that its resend is known.
-- Returns 1 if it has withdrawn one.
--#include lua/endings
--#include lua/ids
--#include receipts/keys
--#include lua/replicas
--#include lua/rights
--#include schedule/timers

check_rights()
give_wait_a_write()
keep_time()
if call('ZSCORE', ids, CALL .. args.token) then return 1 end

local timer = find_timer(args.name, args.id)
if not timer then
  local expiry = math.floor(score_of(args.name, {}))
  if expiry > now then call('ZADD', ids, expiry, FREED .. args.name) end
  return 0
end
take_off_schedule({timer})
call('ZREM', ids, timer.name)
if timer.receipt then call('ZADD', receipts, 'XX', 'LT', SPENT, timer.receipt) end
note_discard('', args.name)
remember_call(args.token, now + LONGEST_CALL, 1)
return 1
