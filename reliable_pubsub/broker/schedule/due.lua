-- Moves timers that are due into the stream.
--#include lua/append
--#include lua/ids
--#include receipts/keys
--#include lua/wake
--#include schedule/timers
local MOST_DUE, MOST_DUE_BYTES = 100, MIB / 2

local function is_any_due()
  return channel.next_due and channel.next_due <= now
end

-- Returns the first few that are due, with their bodies.
local function read_due()
  local numbers = call('ZRANGE', schedule, '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST_DUE)
  if not numbers[1] then return {} end
  local timers, room = {}, MOST_DUE_BYTES
  for i, packed in ipairs(call('HMGET', timer_heads, unpack(numbers))) do
    if room <= 0 then break end
    timers[i] = unpack_timer(numbers[i], packed)
    room = room - timers[i].size - #packed
  end
  for i, body in ipairs(call('HMGET', timer_bodies, unpack(numbers, 1, #timers))) do timers[i].body = body end
  return timers
end

local function note_admission_of(timers)
  local expiries, positions = {}, {}
  for _, timer in ipairs(timers) do
    -- DB_LOG counts DEDUP_TTL from the admission, so an id that comes late must last as long.
    expiries[#expiries + 1] = score_for(now + timer.ttl, timer.digest)
    expiries[#expiries + 1] = timer.name
    if timer.receipt then  -- 0.2.0 scheduled its outbox rows here.
      positions[#positions + 1] = timer.position
      positions[#positions + 1] = timer.receipt
    end
  end
  call('ZADD', ids, 'GT', unpack(expiries))
  if positions[1] then call('ZADD', receipts, 'XX', 'LT', unpack(positions)) end
end

local function admit_due()
  require_right('XADD', stream, '', '', '')
  require_right('ZREM', schedule, '')
  require_right('HDEL', timer_heads, '')
  require_right('HSET', meta, '', '')
  require_right('ZADD', size_index, '', '')

  local timers = read_due()
  if not timers[1] then return note_next_due() end
  append(timers)
  note_admission_of(timers)
  take_off_schedule(timers)
  wake()
end
