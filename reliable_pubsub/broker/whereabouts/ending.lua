-- Reads what is noted of how a message ended for a group, but for `skips`.
-- Arguments: group, id, scope, name.
-- Returns the fields of an Ending, as MessagePack.
--#include lua/endings
--#include lua/group
--#include lua/ids
local group = group_keys(args.group)

local function time_of_mark(group_name)
  return tonumber(call('ZSCORE', base .. ':discarded', discard_mark(group_name, args.id, args.scope)))
end

local ending = {is_remembered = score_of(args.name, {}) > now or is_of_known_call(args.id, {})}
local expiry = math.floor(score_of(args.name, {}))
if expiry > now and channel.dedup_ttl then ending.remembered_since = expiry - channel.dedup_ttl end

ending.cancelled_at = time_of_mark('')
ending.discarded_at = group.name ~= '' and time_of_mark(group.name) or nil
if ending.discarded_at then
  local note = call('ZRANGE', base .. ':discarders', ending.discarded_at, ending.discarded_at, 'BYSCORE')[1]
  ending.discarded_by = note and string.match(note, '^%d+ (.*)')
end

local names = {'began_after', 'began_at', 'converted_at', 'passed_over_at'}
for i, value in ipairs(call('HMGET', group.state, unpack(names))) do ending[names[i]] = tonumber(value) end
return cmsgpack.pack(ending)
