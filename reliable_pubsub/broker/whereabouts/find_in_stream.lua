-- Looks for an id in one stretch of the stream.
-- Arguments: id; after, the position to go on from.
-- Returns: the last position read, and the positions that have the id.
--#include lua/stream

local first = math.max(args.after + 1, first_position())
if first > channel.added then return {channel.added, {}} end
local last, found = within_budget(first, math.min(channel.added, first + 499)), {}
for _, entry in ipairs(call('XRANGE', stream, first, last)) do
  if id_of(entry) == args.id then found[#found + 1] = position_of(entry) end
end
return {last, found}
