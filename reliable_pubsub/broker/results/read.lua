-- Tells what has become of a message, on a channel that keeps results.
-- Arguments: group, id.
-- Returns: for an unfinished message, its entry, its record, its place and since when it is leased;
-- for a finished one, its result; or else nil.
--#include whereabouts/places
--#include results/keeping

local position = tonumber(call('HGET', base .. ':positions', args.id))
if position then
  local group = open_group(args.group)
  local found = describe(group, position, true)
  if found and cmsgpack.unpack(found[3]).state ~= 'finished' then
    local holder = group.holders[position]
    found[4] = holder and fetched_at(lease_of(group, holder), position) or 0
    return found
  end
end
return call('MGET', base .. ':result:' .. args.id)[1]
