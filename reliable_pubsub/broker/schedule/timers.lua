-- Without the outbox, delayed messages wait here, outside the stream, so that its positions have
-- no gaps. Each timer has a number, which keeps those that are due together in order. Its head has
-- all but its body.
--#include lua/channel
local schedule, timer_heads = base .. ':schedule', base .. ':schedule_heads'
local timer_bodies, timer_numbers = base .. ':schedule_bodies', base .. ':schedule_ids'

-- Names the run of writes that this server is in. A restart or a failover begins another, and may
-- have lost the end of the last. Returns nil where INFO is withheld.
local function current_replication_id()
  return read_info('replication'):match('master_replid:(%x%x%x%x%x%x%x%x)')
end

-- A head is stored as a list. `fields` is a list of names and values in turn, itself packed.
local function pack_timer(timer)
  return cmsgpack.pack({
    timer.id, timer.size, timer.due, timer.ttl, '', cmsgpack.pack(timer.fields),
    timer.name, timer.digest or '', timer.replication_id,
  })
end

local function unpack_timer(number, packed)
  local id, size, due, ttl, receipt, packed_fields, name, digest, replication_id = unpack(cmsgpack.unpack(packed))
  local fields, details = cmsgpack.unpack(packed_fields), {}
  for i = 1, #fields, 2 do details[fields[i]] = fields[i + 1] end
  return {
    number = number, id = id, size = size, due = due, ttl = ttl, details = details, digest = digest,
    receipt = receipt ~= '' and receipt or nil,
    name = name or id,
    predates_scopes = not name,
    replication_id = replication_id,
  }
end

local function timer_named(name)
  local number = call('HGET', timer_numbers, name)
  local packed = number and call('HGET', timer_heads, number)
  return packed and unpack_timer(number, packed)
end

-- Nobody knows which tenant set a timer before there were scopes, so it belongs to all of them.
local function find_timer(name, id)
  local timer = timer_named(name)
  if timer or name == id then return timer end
  timer = timer_named(id)
  return timer and timer.predates_scopes and timer
end

local function note_next_due()
  channel.next_due = tonumber(call('ZRANGE', schedule, 0, 0, 'WITHSCORES')[2])
  if channel.next_due then call('HSET', meta, 'due', channel.next_due) else call('HDEL', meta, 'due') end
end

local function take_off_schedule(timers)
  local numbers, names, own_names = {}, {}, {}
  for i, timer in ipairs(timers) do numbers[i], names[i] = timer.number, timer.name end
  -- A message that is overdue by DEDUP_TTL may have left its id to a later one.
  for i, number in ipairs(call('HMGET', timer_numbers, unpack(names))) do
    if number == numbers[i] then own_names[#own_names + 1] = names[i] end
  end
  if own_names[1] then call('HDEL', timer_numbers, unpack(own_names)) end
  call('ZREM', schedule, unpack(numbers))
  call('HDEL', timer_heads, unpack(numbers))
  call('HDEL', timer_bodies, unpack(numbers))
  note_next_due()
end
