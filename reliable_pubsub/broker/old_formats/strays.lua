-- Removes strays (see fence.lua) from the stream, and from the queues of ordering keys.
--#include lua/queues
--#include lua/records
--#include old_formats/fence
local stray_keys = base .. ':stray_keys'  -- For each group's conversion: their ordering keys.

local function delete_stray(entry)
  require_right('XDEL', stream, '')
  call('SADD', stray_keys, ordering_key_of(entry))
  call('XDEL', stream, entry[1])
end

-- No entry can be added before the last, so strays that are further on than the next position
-- become messages.
local function count_strays_ahead()
  local last = channel.added
  for _, entry in ipairs(call('XRANGE', stream, channel.added + 2, '+')) do last = position_of(entry) end
  if last == channel.added then return end
  channel.added = last
  call('HSET', meta, 'added', last)
end

-- Goes through one stretch of the stream. Returns true when it has reached the end.
local function delete_some_strays()
  count_strays_ahead()
  local first = math.max(first_position(), (tonumber(call('HGET', meta, 'strays_to')) or 0) + 1)
  local last = within_budget(first, first + 499)
  local entries = call('XRANGE', stream, first, last)
  for i, entry in ipairs(entries) do
    local position, following = position_of(entry), entries[i + 1]
    if position > channel.added or following and position_of(following) == position then delete_stray(entry) end
  end
  if last <= channel.added then
    call('HSET', meta, 'strays_to', last)
    return false
  end
  call('HDEL', meta, 'strays_to')
  return true
end

-- A group that has read strays has their positions under the wrong keys. It takes one call, however
-- many messages wait, since the queues are of no use until all are whole.
local function rebuild_queues(group)
  if call('EXISTS', stray_keys) == 0 or call('EXISTS', group.heads, group.parked) == 0 then return end
  local retrying, waiting = call('ZRANGE', group.retry_order, 0, -1), {}
  local is_listed = {}
  local function list(position)
    if not is_listed[position] then waiting[#waiting + 1] = position end
    is_listed[position] = true
  end
  for _, position in ipairs(retrying) do is_listed[tonumber(position)] = true end
  for _, set in ipairs({group.ready, group.parked}) do
    for _, position in ipairs(call('ZRANGE', set, 0, -1)) do list(tonumber(position)) end
  end
  for consumer, lease in pairs(leases_of(group)) do
    for position in pairs(lease.messages) do list(position) end
    lease.messages = {}
    call('HSET', group.leased_by, consumer, cmsgpack.pack(lease))
  end
  table.sort(waiting)

  local keys = {}
  for position in pairs(is_listed) do
    local entry = entry_of(group, position)
    keys[position] = entry and ordering_key_of(entry)
  end
  local strays_keys = call('SRANDMEMBER', stray_keys, call('SCARD', stray_keys))
  for _, some_keys in ipairs({keys, strays_keys, call('HVALS', group.heads)}) do
    for _, key in pairs(some_keys) do call('UNLINK', group.queue .. key) end
  end
  call('UNLINK', group.heads, group.ready, group.parked, group.blocked)

  for _, position in ipairs(retrying) do
    local key = keys[tonumber(position)]
    if key and call('EXISTS', group.queue .. key) == 0 then
      call('RPUSH', group.queue .. key, position)
      call('HSET', group.heads, position, key)
      call('SADD', group.blocked, key)
    end
  end
  for _, position in ipairs(waiting) do
    if keys[position] then reopen(group, position, keys[position]) end
  end
end
