-- A group's keys, and the look-ups that several scripts share.

-- What a held message has besides its stream entry.
local PLAIN, RECORDED, COPIED = 0, 1, 2

local function group_keys(name)
  local key = base .. ':group:' .. name
  return {
    name = name, state = key, leases = key .. ':leases', held = key .. ':held',
    consumers = key .. ':consumers', ready = key .. ':ready', retry = key .. ':retry',
    dead = key .. ':dead', parked = key .. ':parked', heads = key .. ':heads',
    retry_order = key .. ':retry_order', blocked = key .. ':blocked',
    record = key .. ':record:', queue = key .. ':queue:',
  }
end

local function split(entry_id)
  local position, time = string.match(entry_id, '(%d+)-(%d+)')
  return tonumber(position), tonumber(time)
end

local function entry_at(position)
  return redis.call('XRANGE', stream, position, position)[1]
end

local function field(fields, name)
  for i = 1, #fields, 2 do
    if fields[i] == name then return fields[i + 1] end
  end
end

local function lowest(sorted_set)
  return tonumber(redis.call('ZRANGE', sorted_set, 0, 0, 'WITHSCORES')[2])
end

local function count_added()
  return tonumber(redis.call('HGET', meta, 'added')) or 0
end

-- The position of the oldest entry kept, or of the next one to come.
local function first_position()
  return count_added() - redis.call('XLEN', stream) + 1
end

-- The first position from `low` on that was admitted at `time` or later, or else `high`.
local function position_at(time, low, high)
  local probe = low  -- Most often the answer, so it is tried first.
  while low < high do
    local entry = entry_at(probe)
    if entry and select(2, split(entry[1])) >= time then high = probe else low = probe + 1 end
    probe = math.floor((low + high) / 2)
  end
  return low
end

-- The last position up to `last` that can be read from `first` on within about 2 MiB.
local function within_budget(first, last)
  local mark = redis.call('ZRANGE', marks, first, last, 'BYSCORE', 'LIMIT', 1, 1, 'WITHSCORES')
  return tonumber(mark[2]) or last
end

-- Every position that the group's consumers hold, with its kind.
local function all_held(group)
  local all = {}
  for _, packed in ipairs(redis.call('HVALS', group.held)) do
    for position, kind in pairs(cmsgpack.unpack(packed).messages) do all[position] = kind end
  end
  return all
end

local function next_to_fetch(group)
  local unread = (tonumber(redis.call('HGET', group.state, 'cursor')) or 0) + 1
  return math.min(unread, lowest(group.ready) or unread)
end

local function oldest_waiting(group)
  return math.min(next_to_fetch(group), lowest(group.parked) or math.huge)
end

-- Copies an entry into the group's record of it, so that the stream can be trimmed meanwhile.
local function copy_out(group, position)
  local entry = entry_at(position)
  if entry then redis.call('HSET', group.record .. position, 'entry', entry[1], unpack(entry[2])) end
end

local function admitted_at(group, position)
  local entry_id = redis.call('HGET', group.record .. position, 'entry') or (entry_at(position) or {})[1]
  return entry_id and select(2, split(entry_id))
end

-- Returns the new group's cursor. Its score in `groups` counts the messages it has finished.
local function create_group(group, start)
  local cursor = start == 'new' and count_added() or first_position() - 1
  redis.call('HSET', group.state, 'cursor', cursor)
  redis.call('ZADD', groups, cursor, group.name)
  return cursor
end
