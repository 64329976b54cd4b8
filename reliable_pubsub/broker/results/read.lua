-- Tells what has become of a message, on a channel that keeps results.
-- Arguments: group, id.
-- Returns: for an unfinished message, its entry, its record, its place and since when it is leased;
-- for a finished one, its result; or else nil.
--#include whereabouts/places

local position = tonumber(call('HGET', base .. ':positions', args.id))
if position then
  local group = open_group(args.group)
  local found = describe(group, position, true)
  if found and cmsgpack.unpack(found[3]).state ~= 'finished' then
    local holder = group.holders[position]
    local since = holder and lease_of(group, holder).since
    found[4] = since and since[position] or 0
    return found
  end
end
return call('MGET', base .. ':result:' .. args.id)[1]
