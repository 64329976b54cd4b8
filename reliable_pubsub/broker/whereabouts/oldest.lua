-- Reads what shows whether a group is stuck.
-- Arguments: group.
-- Returns its oldest and newest retrying and its oldest running message, each with when the group
-- was given it.
--#include whereabouts/places
local group, oldest = open_group(args.group), {}

local function add(position)
  local found = position and describe(group, position)
  if found then oldest[#oldest + 1] = {found, waiting_since(group, position) or time_of(found[1])} end
end

add(lowest(group.retry_order))
add(tonumber(call('ZRANGE', group.retry_order, -1, -1)[1]))
add(positions_among({}, group.holders, 1, math.huge, 1)[1])
return oldest
