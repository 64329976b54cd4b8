-- Reads a page of a group's waiting or running messages, without their bodies.
-- Arguments: group; state, which is 'waiting' or 'running'; after, a position; most.
-- Returns: for each its entry, its record and its place; and the last position read, if there are more.
--#include whereabouts/places
local group = open_group(args.group)

-- One more than asked for, to tell whether there are more.
local function next_positions()
  if args.state == 'running' then return positions_among({}, group.holders, args.after + 1, math.huge, args.most + 1) end
  local positions = positions_among({group.ready, group.parked}, {}, args.after + 1, math.huge, args.most + 1)
  local unread = math.max(args.after, group.cursor) + 1
  for position = unread, math.min(channel.added, unread + args.most) do positions[#positions + 1] = position end
  return positions
end

local positions, page, room = next_positions(), {}, BYTES_PER_CALL
for i, position in ipairs(positions) do
  if i > args.most or room <= 0 then return {page, positions[i - 1]} end
  local found, bytes_read = describe(group, position)
  page[#page + 1] = found
  room = room - (bytes_read or 0)
end
return {page, false}
