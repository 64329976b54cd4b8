-- Admits outbox rows, each only once, and keeps their receipts.
-- Arguments: those of storing.lua, with a `receipt` in each message; earlier_receipts, those of the rows
--   that must come first; and the sweeper's checkpoint, if it is the caller.
-- Returns nil if Redis lacks one of those.
--#include receipts/keys
--#include admission/storing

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

-- The log must know such a message by the same name each time that its row is sent.
local function give_occurrences(messages)
  for _, message in ipairs(messages) do
    if message.reuses_id then message.details.occurrence = message.receipt end
  end
end

-- A duplicate has no position, and its row has nothing more to do.
local function write_receipts(messages, accepted)
  local scored = {}
  for i = 1, accepted do
    if not messages[i].has_receipt then
      scored[#scored + 1] = format('%d', messages[i].position or SPENT)
      scored[#scored + 1] = messages[i].receipt
    end
  end
  if scored[1] then redis.call('ZADD', receipts, unpack(scored)) end
  if not channel.awaits_sweeper_since then call('HSET', meta, 'unswept', now) end
end

if args.checkpoint and not has_checkpoint(args.checkpoint) then return false end
if not look_up_receipts(args.messages, args.earlier_receipts) then return false end
give_occurrences(args.messages)

if is_plainly_new(args.messages) then
  check_rights_to_store(args.messages)
  store(args.messages, args.messages)
  write_receipts(args.messages, 1)
  return channel.roster_version or ''
end

-- As in admit.lua, the common case doesn't pay for these.
--#include admission/sorting

local plan = sort_out(args.messages)
check_rights_for(plan)
carry_out(plan)
write_receipts(args.messages, plan.accepted)
return reply_for(plan)
