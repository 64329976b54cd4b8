-- Services that share a channel upgrade at different times, and each trims the one stream. These
-- functions keep us and a neighbour on 0.1.0 from losing each other's messages. That release keeps
-- a hash for each unfinished message, with both its record and its copy.
--#include lua/group
local LONGEST_UPGRADE = 7 * 86400 * 1000
local OLD_ENTRY_FIELDS = {'id', 'body', 'headers', 'key', 'published', 'hash', 'problem', 'missing'}

local function is_of_older_release(lease)
  return (lease.format or 0) < GROUP_FORMAT
end

-- A group has a format once a consumer of 0.3.0 or later has worked for it.
local function reads_our_copies(group)
  return call('HGET', group.state, 'format') ~= false
end

-- 0.1.0 trims the entries of failed messages, since it copies its own as they fail. It may be
-- another group's release, or still run in the web processes of a group that has just left it.
local function may_be_trimmed_by_0_1(own_group)
  if own_group.is_near_0_1 == nil then
    local left_at = tonumber(call('HGET', own_group.state, 'left_0_1_at'))
    own_group.is_near_0_1 = left_at ~= nil and now < left_at + LONGEST_UPGRADE
    for _, name in ipairs(call('ZRANGE', groups, 0, -1)) do
      if name ~= own_group.name and not reads_our_copies(group_keys(name)) then own_group.is_near_0_1 = true end
    end
  end
  return own_group.is_near_0_1
end

local function old_record_key(group, position)
  return format('%s:record:%d', group.state, position)
end

local function drop_old_record(group, position)
  call('UNLINK', old_record_key(group, position))
end

-- `hash` has names and values in turn.
local function entry_in_old_record(hash)
  if not field(hash, 'entry') then return nil end
  local fields = {}
  for _, name in ipairs(OLD_ENTRY_FIELDS) do
    local value = field(hash, name)
    if value then fields[#fields + 1], fields[#fields + 2] = name, value end
  end
  return {field(hash, 'entry'), fields}
end

-- 0.1.0 moves every group's parked messages into such hashes when it trims.
local function entry_moved_by_0_1(group, position)
  local entry = entry_in_old_record(call('HGETALL', old_record_key(group, position)))
  if entry and reads_our_copies(group) then
    call('HSET', group.copies, position, cmsgpack.pack(entry))
    drop_old_record(group, position)
  end
  return entry
end

-- For an operator's script that finds a failed message without a record. See __init__.py.
local function refuse_old_record()
  error({err = OLD_RECORD_ERROR .. ' the group has records of 0.1.0'})
end
