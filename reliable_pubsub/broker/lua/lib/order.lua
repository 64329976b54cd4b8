-- Each ordering key has a queue of positions. Only its head is ever ready, held or retrying.

-- Returns true if the message is its key's head; otherwise it is parked.
local function enqueue(group, position, key)
  if redis.call('RPUSH', group.queue .. key, position) == 1 then
    redis.call('HSET', group.heads, position, key)
    return true
  end
  redis.call('ZADD', group.parked, position, position)
  return false
end

-- Lets a finished or dead head's key go on. Returns true if a message became ready.
local function release(group, position)
  local key = redis.call('HGET', group.heads, position)
  if not key then return false end
  local queue = group.queue .. key
  redis.call('HDEL', group.heads, position)
  redis.call('SREM', group.blocked, key)
  redis.call('LPOP', queue)
  local next_up = redis.call('LINDEX', queue, 0)
  if not next_up then return false end
  redis.call('HSET', group.heads, next_up, key)
  redis.call('ZREM', group.parked, next_up)
  redis.call('ZADD', group.ready, next_up, next_up)
  return true
end

-- Hands a message to the group again: behind its key's queue, if it has a key.
local function reopen(group, position, key)
  if not key or enqueue(group, position, key) then
    redis.call('ZADD', group.ready, position, position)
  end
end
