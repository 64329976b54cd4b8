-- Reads a batch of entries, and takes nothing from any group.
-- Arguments: after, the position to read on from, or nil for the stream's end.
-- Returns: the last position read, and the entries.
--#include lua/stream

if not args.after then return {channel.added, {}} end
local has_come_back_empty = args.after > channel.added
local first = math.max(has_come_back_empty and 1 or args.after + 1, first_position())
local last = within_budget(first, math.min(channel.added, first + 255))
return {last, first <= last and call('XRANGE', stream, first, last) or {}}
