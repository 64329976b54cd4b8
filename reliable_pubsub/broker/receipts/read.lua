-- Tells how far the groups have got with the messages of outbox rows.
-- Arguments: receipts.
-- Returns: the roster's version, and each message's stage in its slowest group.
--#include lua/group
--#include lua/receipts

-- Lowers the stages, given the `positions` of some messages and their `indexes` in `stages`.
local function hold_back_by(group, stages, indexes, positions)
  local function hold_back(n, stage)
    stages[indexes[n]] = math.min(stages[indexes[n]], stage)
  end
  local unread, leased = first_unread(group), all_leased(group)
  for n, text in ipairs(positions) do
    local position = tonumber(text)
    if position >= unread then hold_back(n, ROW_UNREAD) end
    if leased[position] then hold_back(n, ROW_UNDER_WAY) end
  end
  for _, set in ipairs(unfinished_sets(group)) do
    local stage = set == group.ready and ROW_UNDER_WAY or ROW_HELD_UP
    for n, score in ipairs(redis.call('ZMSCORE', set, unpack(positions))) do
      if score then hold_back(n, stage) end
    end
  end
end

local scores = args.receipts[1] and redis.call('ZMSCORE', receipts, unpack(args.receipts)) or {}
local group_names = call('ZRANGE', groups, 0, -1)
local stages, indexes, positions = {}, {}, {}
for i, score in ipairs(scores) do
  if not score then
    stages[i] = ROW_MISSING
  elseif tonumber(score) <= SPENT then
    stages[i] = ROW_FINISHED
  else
    stages[i] = group_names[1] and ROW_FINISHED or ROW_UNREAD
    indexes[#indexes + 1] = i
    positions[#positions + 1] = format('%d', score)
  end
end
if positions[1] then
  for _, name in ipairs(group_names) do hold_back_by(group_keys(name), stages, indexes, positions) end
end
return {channel.roster_version or '', stages}
