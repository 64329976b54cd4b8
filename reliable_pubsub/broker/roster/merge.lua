-- Merges what the caller knows of the channel's groups with what Redis does, which may be less.
-- Arguments: known, the groups that it knows; known_removed, the times at which it knows groups
--   were removed; known_pauses; listed, those of GROUPS; and start, its START.
-- Returns the fields of _Merged, as MessagePack.
--#include lua/pauses
--#include lua/rights
local removed = base .. ':removed'
local merged = {registered = {}, unwanted = {}, removed = {}}

local function note_removal(name, time)
  local state = group_keys(name).state
  if call('EXISTS', state) == 0 then
    if not call('HGET', removed, name) then call('HSET', removed, name, time) end
  elseif (tonumber(call('HGET', state, 'wanted_at')) or 0) < time then
    table.insert(merged.unwanted, name)
  end
end

local function register(names, start)
  for _, name in ipairs(names) do
    local group = group_keys(name)
    if call('EXISTS', group.state) == 0 and not call('HGET', removed, name) then
      table.insert(merged.registered, {name, create_group(group, start)})
    end
  end
end

check_rights()
for name, time in pairs(args.known_removed) do note_removal(name, time) end
-- While a channel has no group, as after a loss of data, everything waits for the first.
local start_of_listed = call('EXISTS', groups) == 1 and args.start or 'oldest'
register(args.known, 'oldest')
register(args.listed, start_of_listed)
-- The caller may have been idle since before a resume, so it restores nothing.
for _, known in ipairs(args.known_pauses) do
  local group, pause = group_keys(known[1]), known[2]
  if is_lost(group, pause) then note_lost_pause(group, pause, false) end
end
merged.pauses = pauses_of_operators()
if not channel.roster_version then change_roster('') end

merged.version, merged.groups = channel.roster_version, call('ZRANGE', groups, 0, -1)
local removals = call('HGETALL', removed)
for i = 1, #removals, 2 do table.insert(merged.removed, {removals[i], tonumber(removals[i + 1])}) end
return cmsgpack.pack(merged)
