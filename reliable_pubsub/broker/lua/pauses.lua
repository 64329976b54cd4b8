-- A group's pause, and what becomes of an operator's when Redis loses data.
--
-- The group's state has `paused_until`, `paused_at` and `paused_by`; `changed_at` and `changed_by`,
-- which count only if they are of this pause; and `pause_set_at`, the time of the last operator's
-- pause or resume.
--#include lua/group
--#include lua/wake

-- Returns the fields of a Paused, or nil if the group is running.
local function pause_of(group)
  local ends, since, by, id, changed_at, changed_by, set_at = unpack(call(
    'HMGET', group.state, 'paused_until', 'paused_at', 'paused_by', 'pause_id', 'changed_at', 'changed_by', 'pause_set_at'))
  ends = tonumber(ends) or 0
  if ends <= now then return nil end
  local pause = {since = tonumber(since), by = by, ends = ends < NEVER and ends or nil, version = pause_version(since, id)}
  if changed_at and tonumber(changed_at) >= pause.since then
    pause.changed_at, pause.changed_by = tonumber(changed_at), changed_by
  end
  if set_at and tonumber(set_at) >= pause.since then pause.set_at = tonumber(set_at) end
  return pause
end

-- Returns each group's name and pause, for a caller to remember. A receiver's needs no remembering,
-- since it pauses again if it has to.
local function pauses_of_operators()
  local pauses = {}
  for _, name in ipairs(call('ZRANGE', groups, 0, -1)) do
    local pause = pause_of(group_keys(name))
    if pause and pause.set_at then pauses[#pauses + 1] = {name, pause} end
  end
  table.sort(pauses, function(a, b) return a[1] < b[1] end)
  return pauses
end

-- Tells whether Redis knows neither of a remembered pause, nor of anything that came after it.
local function is_lost(group, pause)
  local cursor, set_at = unpack(call('HMGET', group.state, 'cursor', 'pause_set_at'))
  return cursor and (pause.ends or NEVER) > now and (tonumber(set_at) or 0) < pause.set_at
end

local function note_lost_pause(group, pause, is_restored)
  call('HSET', group.state, 'lost_pause', cmsgpack.pack({by = pause.by, at = now, is_restored = is_restored}))
  call('HSET', meta, 'lost_at', now)
end

local function restore_pause(group, pause)
  call('HSET', group.state, 'paused_until', pause.ends or NEVER, 'paused_at', pause.since, 'paused_by', pause.by)
  call('HSET', group.state, 'pause_set_at', pause.set_at)
  if pause.changed_at then call('HSET', group.state, 'changed_at', pause.changed_at, 'changed_by', pause.changed_by) end
  note_lost_pause(group, pause, true)
  call_consumers(group.name)
end
