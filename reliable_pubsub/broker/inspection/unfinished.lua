-- Finds when a group's oldest unfinished message was admitted, dead letters aside.
-- Arguments: group.
-- Returns that time in ms or, if there is none, one later than any entry's.
--#include lua/records
local group = group_keys(args.group)

local later = math.max(now, channel.last_stamp) + 1
if not call('ZSCORE', groups, group.name) then return later end
local oldest = math.min(oldest_waiting(group), lowest(group.retry_order) or math.huge)
for position in pairs(all_leased(group)) do oldest = math.min(oldest, position) end
return admitted_at(group, oldest) or later
