-- A conflict is a message that was turned away for its id, though its body differs. It is kept
-- under the name that it would have if an operator admitted it.
--#include lua/ids

local function conflict_keys()
  return base .. ':conflicts', base .. ':conflict_entries'
end

-- `known` has the score of the `name` that has turned the message away.
local function is_conflict(message, name, known)
  local score = known[name]
  local is_comparable = message.digest and score % 1 ~= 0 and score ~= math.huge
  local differs = is_comparable and score ~= math.floor(score) + message.digest
  if not (differs or message.is_conflict) then return false end
  message.occurrence = string.sub(redis.sha1hex(message.body .. message.digest), 1, 16)
  message.conflict_name = name .. OCCURRENCE_MARK .. message.occurrence
  local was_admitted = score_of(message.conflict_name, known) > now
  return not was_admitted
end

local function drop_conflict(name)
  local order, entries = conflict_keys()
  local packed = call('HGET', entries, name)
  call('ZREM', order, name)
  call('HDEL', entries, name)
  return call('HINCRBY', meta, 'conflict_bytes', -#(packed or ''))
end

local function check_rights_to_keep_conflicts()
  for _, command in ipairs({'HGET', 'HDEL', 'ZREM'}) do require_right(command, meta, '') end
  require_right('ZCARD', meta)
end

-- Keeps the latest, and at least the very last, however large it is.
local function keep_conflicts(messages)
  local order, entries = conflict_keys()
  local bytes = 0
  for _, message in ipairs(messages) do
    if not call('HGET', entries, message.conflict_name) then
      local packed = cmsgpack.pack({
        id = message.id, body = message.body, details = message.details, occurrence = message.occurrence,
        at = now - channel.clock_offset,
      })
      call('HSET', entries, message.conflict_name, packed)
      call('ZADD', order, call('HINCRBY', meta, 'conflicts', 1), message.conflict_name)
      bytes = call('HINCRBY', meta, 'conflict_bytes', #packed)
    end
  end
  local count = call('ZCARD', order)
  while count > CONFLICTS_KEPT or bytes > CONFLICT_BYTES_KEPT and count > 1 do
    bytes, count = drop_conflict(call('ZRANGE', order, 0, 0)[1]), count - 1
    call('HINCRBY', meta, 'conflicts_dropped', 1)
  end
end
