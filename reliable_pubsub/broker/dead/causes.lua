-- Reads the causes of a group's failed messages, without their tracebacks.
-- Arguments: group; state, which is 'dead' or 'retrying'.
-- Returns for each: its name, how many messages in that state have it, and its report.
--#include lua/group
local group, found = group_keys(args.group), {}

local counts = call('HGETALL', group.tally)
for i = 1, #counts, 2 do
  local cause, state = string.match(counts[i], '(%S+) (%S+)')
  if state == args.state then
    found[#found + 1] = {cause, tonumber(counts[i + 1]), call('HGET', group.causes, cause)}
  end
end
return found
