-- Finds the entries that a group has read and that are still kept, from a time on.
-- Arguments: group; since, in ms.
-- Returns: the first position, and the last.
--#include lua/group

local unread = first_unread(group_keys(args.group))
return {position_at(args.since + channel.clock_offset, first_position(), unread), unread - 1}
