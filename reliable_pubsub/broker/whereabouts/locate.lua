-- Tells where messages are.
-- Arguments: group, positions; whole, to read their bodies and tracebacks too.
-- Returns, for each that is still stored: its entry, its record and its place.
--#include whereabouts/places
local group, found = open_group(args.group), {}

for _, position in ipairs(args.positions) do found[#found + 1] = describe(group, position, args.whole) end
return found
