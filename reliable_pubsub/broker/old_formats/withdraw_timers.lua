-- Takes timers of 0.2.0 off the schedule, since the timers' table has them now, or they are cancelled.
-- Arguments: ids_by_receipt, for those that had an outbox row; and cancellations, each an id and the
--   time at which it was made, for those that had none.
--#include lua/ids
--#include receipts/keys
--#include lua/rights
--#include schedule/timers

local function withdraw(timer)
  take_off_schedule({timer})
  call('ZREM', ids, timer.name)
  -- Without the receipt, 0.2.0 knows that its cancel() has something to cancel.
  if timer.receipt then call('ZREM', receipts, timer.receipt) end
end

check_rights()
for receipt, id in pairs(args.ids_by_receipt) do
  local timer = timer_named(id)
  if timer and timer.receipt == receipt then withdraw(timer) end
end
for _, cancellation in ipairs(args.cancellations) do
  local id, made_at = unpack(cancellation)
  local timer = timer_named(id)
  local was_in_time = timer and tonumber(timer.details.published) <= made_at and made_at < timer.due
  if was_in_time and not timer.receipt then withdraw(timer) end
end
