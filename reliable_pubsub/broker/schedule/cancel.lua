-- Withdraws scheduled messages, and frees their ids.
-- Arguments: are_rows, if they come from the outbox; and cancellations, each with the message's
--   `id` and `name`, the time `at` which it was made, its own `receipt`, and the receipts of the
--   `rows` that it cancels.
-- Returns for each when its message would have been due, or 0 if there was none.
--#include lua/ids
--#include lua/receipts
--#include lua/replicas
--#include lua/rights
--#include schedule/timers

local function withdraw(cancellation)
  local timer = find_timer(cancellation.name, cancellation.id)
  if not timer then return 0 end
  -- A cancellation that was made in time still counts if its row comes late.
  local was_too_late = timer.due <= cancellation.at and tonumber(call('ZSCORE', schedule, timer.number)) <= now
  if was_too_late then return 0 end
  take_off_schedule({timer})
  call('ZREM', ids, timer.name)
  if timer.receipt then call('ZADD', receipts, 'XX', 'LT', SPENT, timer.receipt) end
  return timer.due
end

local function cancel(cancellation)
  local receipt = cancellation.receipt
  local earlier_outcome = call('ZSCORE', receipts, receipt) or call('ZSCORE', ids, CALL .. receipt)
  if earlier_outcome then return args.are_rows and math.max(earlier_outcome - NO_POSITION, 0) or 1 end

  local due = withdraw(cancellation)
  -- With a spent receipt, a row that Redis lacks can never be admitted. It starts with its due time.
  for _, row in ipairs(cancellation.rows) do
    if call('ZADD', receipts, 'NX', SPENT, row) == 1 then due = math.max(due, string.match(row, '%d+')) end
  end
  if args.are_rows then
    call('ZADD', receipts, NO_POSITION + due, receipt)
  elseif due > 0 then
    remember_call(receipt, now + LONGEST_CALL, 1)
  end
  return due
end

check_rights()
local dues = {}
for i, cancellation in ipairs(args.cancellations) do dues[i] = cancel(cancellation) end
give_wait_a_write()
keep_time()
return dues
