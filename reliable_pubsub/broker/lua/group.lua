-- A group's keys, and the look-ups that several scripts share.
--#include lua/channel
--#include lua/stream

-- The kinds of leased message. Those above PLAIN have a record, and the last two were scheduled.
local FOLLOWER, PLAIN, RECORDED, RETRY, ASIDE = -1, 0, 1, 3, 4
local NEVER = 99999999999999  -- The end of a pause that has none.

local function group_keys(name)
  local key = base .. ':group:' .. name
  return {
    name = name,
    state = key,
    -- Its consumers.
    leases = key .. ':leases',
    leased_by = key .. ':held',
    consumers = key .. ':consumers',
    idle = key .. ':idle',
    starts = key .. ':starts',
    -- Positions that it has read and not finished.
    ready = key .. ':ready',
    parked = key .. ':parked',
    retry = key .. ':retry',
    retry_order = key .. ':retry_order',
    aside = key .. ':aside:',
    dead = key .. ':dead',
    -- Ordering keys.
    queue = key .. ':queue:',
    heads = key .. ':heads',
    blocked = key .. ':blocked',
    -- Failures.
    records = key .. ':records',
    copies = key .. ':copies',
    causes = key .. ':causes',
    tracebacks = key .. ':tracebacks',
    tally = key .. ':tally',
  }
end

local function set_of(...)
  local set = {}
  for _, list in ipairs({...}) do
    for i = 1, #list do set[list[i]] = true end
  end
  return set
end

-- A message can be for one group alone, or be sent again for those that had not finished it.
local function is_for(group, entry)
  local fields = entry[2]
  for i = 5, #fields, 2 do
    local name, value = fields[i], fields[i + 1]
    if name == 'to' and value ~= group.name then return false end
    if name == 'finished_by' and string.find(' ' .. value .. ' ', ' ' .. group.name .. ' ', 1, true) then return false end
  end
  return true
end

-- See lua/retries.lua.
local function read_outages(packed)
  return packed and cmsgpack.unpack(packed) or {}
end

local function lowest(sorted_set)
  return tonumber(call('ZRANGE', sorted_set, '0', '0', 'WITHSCORES')[2])
end

-- A lease has its consumer's `format`, the `number` of its last call, and the kind of each of its
-- `messages`, by position. Returns nil if Redis doesn't know the consumer.
local function lease_of(group, consumer)
  local packed = call('HGET', group.leased_by, consumer)
  return packed and cmsgpack.unpack(packed) or nil
end

-- Returns every lease, by consumer.
local function leases_of(group)
  local stored, leases = call('HGETALL', group.leased_by), {}
  for i = 1, #stored, 2 do leases[stored[i]] = cmsgpack.unpack(stored[i + 1]) end
  return leases
end

local function is_alive(group, consumer)
  return (tonumber(call('ZSCORE', group.leases, consumer)) or 0) >= now
end

local function forget_consumer(group, consumer)
  call('ZREM', group.idle, consumer)
  call('HDEL', group.leased_by, consumer)
  call('HDEL', group.consumers, consumer)
  call('ZREM', group.leases, consumer)
end

-- Returns the consumer of every leased position.
local function all_leased(group)
  local holders = {}
  for consumer, lease in pairs(leases_of(group)) do
    for position in pairs(lease.messages) do holders[position] = consumer end
  end
  return holders
end

-- Returns, in order, the first `most` positions from `first` to `last` that are in the sorted sets
-- or are keys of `leased`.
local function positions_among(sets, leased, first, last, most)
  local found, is_sorted = {}, true
  for position in pairs(leased) do
    if position >= first and position <= last then
      found[#found + 1] = position
      is_sorted = false
    end
  end
  for _, set in ipairs(sets) do
    local positions = call('ZRANGE', set, first, last, 'BYSCORE', 'LIMIT', 0, most)
    if found[1] and positions[1] then is_sorted = false end
    for _, position in ipairs(positions) do found[#found + 1] = tonumber(position) end
  end
  if not is_sorted then table.sort(found) end
  return {unpack(found, 1, math.min(#found, most))}
end

-- With the leases, these hold all that the group has read and not finished.
local function unfinished_sets(group)
  return {group.ready, group.parked, group.retry_order, group.dead}
end

local function first_unread(group)
  return (tonumber(call('HGET', group.state, 'cursor')) or 0) + 1
end

local function oldest_waiting(group)
  return math.min(first_unread(group), lowest(group.ready) or math.huge, lowest(group.parked) or math.huge)
end

-- Changes when a pause begins or an operator sets it, but not when a receiver prolongs it.
local function pause_version(paused_at, pause_id)
  return (paused_at or '') .. '-' .. (pause_id or '')
end

local function note_history(group, entries, ttl)
  call('HSET', group.state, 'history', entries, 'history_ttl', ttl)
end

-- Tells every caller to read the channel's groups again: see roster/.
local function change_roster(cause)
  channel.roster_version = now .. cause
  call('HSET', meta, 'roster', channel.roster_version)
end

-- Returns the new group's cursor. Its score in `groups` counts the messages that it has finished.
local function create_group(group, start)
  local cursor = start == 'new' and channel.added or first_position() - 1
  call('HSET', group.state, 'cursor', cursor, 'began_after', cursor, 'began_at', now)
  call('ZADD', groups, cursor, group.name)
  -- A pause that a removed group had is over, whoever remembers it: see lua/pauses.lua.
  if call('HDEL', base .. ':removed', group.name) == 1 then call('HSET', group.state, 'pause_set_at', now) end
  change_roster('+' .. group.name)
  return cursor
end
