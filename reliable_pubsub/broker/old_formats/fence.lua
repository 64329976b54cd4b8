-- Consumers of different formats never share a group. Older ones can't know that, so the newer
-- ones wait until they are gone, convert what they have left, and mark the group with its `format`.
--#include old_formats/neighbours

-- Returns whether older consumers work for the group, and whether any has left a lease.
local function find_older_consumers(group)
  local any_works, any_lease = false, false
  for consumer, lease in pairs(leases_of(group)) do
    if is_of_older_release(lease) then
      any_lease = true
      if is_alive(group, consumer) and lease.waits_for ~= HELD_BY_NEWER_FORMAT then any_works = true end
    end
  end
  return any_works, any_lease
end

-- A script of 0.1.0 that Redis stopped half way left strays in the stream: entries whose
-- publisher was refused. The message is the last entry at its position.
local function has_strays()
  local first = first_position()
  return first > channel.added + 1 or call('XLEN', stream) > channel.added - first + 1
end

local function has_nothing_to_convert(group, cursor)
  return call('EXISTS', group.heads, unpack(unfinished_sets(group))) == 0 and cursor >= 0 and not has_strays()
end

-- Older releases left no note of what they discarded or skipped: see lua/endings.lua.
local function mark_as_converted(group)
  call('HSET', group.state, 'format', GROUP_FORMAT)
  if not call('HGET', group.state, 'began_at') then call('HSET', group.state, 'converted_at', now) end
end

-- Returns what a consumer of this format has to wait for, if anything.
local function reason_to_wait(group, state)
  if (state.format or 0) > GROUP_FORMAT then return HELD_BY_NEWER_FORMAT end
  local older_work, older_left_leases = find_older_consumers(group)
  if older_work then
    -- They may change what has been converted so far.
    call('HDEL', group.state, 'format', 'converted_to')
    return HELD_BY_OLDER_CONSUMERS
  end
  if older_left_leases then return HELD_BY_CONVERSION end
  if state.format == GROUP_FORMAT then return nil end
  if not has_nothing_to_convert(group, state.cursor) then return HELD_BY_CONVERSION end
  mark_as_converted(group)
end
