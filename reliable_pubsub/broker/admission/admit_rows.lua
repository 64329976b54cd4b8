-- Admits outbox rows, each only once, and keeps their receipts.
-- Arguments: as for admit_timed.lua, with a `receipt` in each message; and earlier_receipts, those
-- of the rows that must come first. Returns nil if one of those is missing.
--#include lua/receipts
--#include admission/timed_steps

-- Notes which messages have their receipt already. Returns whether all earlier receipts are there.
local function look_up_receipts(messages, earlier_receipts)
  local names = {}
  for i, message in ipairs(messages) do names[i] = message.receipt end
  for i, receipt in ipairs(earlier_receipts) do names[#messages + i] = receipt end
  local scores = redis.call('ZMSCORE', receipts, unpack(names))
  for i, message in ipairs(messages) do message.has_receipt = scores[i] end
  for i = #messages + 1, #names do
    if not scores[i] then return false end
  end
  return true
end

local function score_of_receipt(message)
  if message.position then return message.position end
  if message.due_at then return NO_POSITION end
  -- It repeats an id. A repeated timer must not outlive the first one's row.
  if message.details and message.details.due then return SPENT end
  return channel.added  -- The first message with its id is no later than this.
end

local function write_receipts(messages, accepted)
  local scored = {}
  for i = 1, accepted do
    if not messages[i].has_receipt then
      scored[#scored + 1] = score_of_receipt(messages[i])
      scored[#scored + 1] = messages[i].receipt
    end
  end
  if scored[1] then call('ZADD', receipts, unpack(scored)) end
end

if not look_up_receipts(args.messages, args.earlier_receipts) then return false end
local plan = admit_with_schedule(args.messages)
write_receipts(args.messages, plan.accepted)
return reply_for(plan)
