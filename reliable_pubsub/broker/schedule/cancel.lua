-- Withdraws a message from the schedule, if it is there, and frees its id either way.
-- Arguments: id, name; and token, which names the call, so that its resend is known.
-- Returns a Withdrawal.
--#include lua/endings
--#include lua/ids
--#include receipts/keys
--#include lua/replicas
--#include lua/rights
--#include schedule/timers

-- Consumers don't wait for replicas or disks, so Redis can lose the news that a timer has fired.
-- And until they next ask the sentinels, they go on firing timers on a primary that was replaced.
local CONSUMERS_FOLLOW_WITHIN = 3000

local function may_have_fired(timer)
  if not timer.replication_id or timer.replication_id == current_replication_id() then return false end
  return tonumber(call('ZSCORE', schedule, timer.number)) <= now + CONSUMERS_FOLLOW_WITHIN
end

check_rights()
give_wait_a_write()
keep_time()
local earlier = count_of_call(args.token)
if earlier then return earlier end

local timer = find_timer(args.name, args.id)
if not timer then
  local expiry = math.floor(score_of(args.name, {}))
  if expiry > now then call('ZADD', ids, expiry, FREED .. args.name) end
  return NOTHING_WITHDRAWN
end
local withdrawal = may_have_fired(timer) and WITHDRAWN_PERHAPS_TOO_LATE or WITHDRAWN_IN_TIME
take_off_schedule({timer})
call('ZREM', ids, timer.name)
if timer.receipt then call('ZADD', receipts, 'XX', 'LT', SPENT, timer.receipt) end
note_discard('', args.name)
remember_call(args.token, now + LONGEST_CALL, withdrawal)
return withdrawal
