-- Each ordering key has a queue of positions. Only its head is ever ready or retrying. The rest are
-- parked, or are followers: leased behind the head, by a consumer that runs them one at a time.
--#include lua/group

local function make_ready(group, position)
  call('ZADD', group.ready, position, position)
end

local function park(group, positions)
  local scored = {}
  for i, position in ipairs(positions) do scored[2 * i - 1], scored[2 * i] = position, position end
  if scored[1] then call('ZADD', group.parked, unpack(scored)) end
end

-- Hands a message to the group again: behind its key's queue, if it has a key.
local function reopen(group, position, key)
  if key then
    local queue_length = call('RPUSH', group.queue .. key, position)
    if queue_length > 1 then return park(group, {position}) end
    call('HSET', group.heads, position, key)
  end
  make_ready(group, position)
end

-- Takes a head off its queue, with the followers right behind it that are `done`, of which there
-- are at most `most`. The next becomes the head, and is made ready unless it is `leased`.
-- Returns the followers that were taken off, and whether a message has become ready.
-- It may run for every message, so it spells its own numbers: see calls.lua.
local function advance(group, head, key, done, most, leased)
  local queue, passed = group.queue .. key, {}
  local behind = redis.call('LRANGE', queue, '1', format('%d', most + 1))
  for _, text in ipairs(behind) do
    if not done[tonumber(text)] then break end
    passed[#passed + 1] = tonumber(text)
  end
  redis.call('LTRIM', queue, format('%d', #passed + 1), '-1')
  redis.call('HDEL', group.heads, format('%d', head))

  local next_head = behind[#passed + 1]
  if not next_head then return passed, false end
  redis.call('HSET', group.heads, next_head, key)
  if leased[tonumber(next_head)] then return passed, false end
  call('ZREM', group.parked, next_head)
  make_ready(group, next_head)
  return passed, true
end

-- Lets the key of a head that is dead or gone go on.
local function release_key(group, position)
  local key = call('HGET', group.heads, position)
  if not key then return end
  call('SREM', group.blocked, key)
  advance(group, position, key, {}, 0, {})
end

-- Parks the followers of a head that has not finished, and takes them out of `leased`.
local function recall_followers(group, head, leased)
  local key = call('HGET', group.heads, head)
  if not key then return end
  local followers, PAGE = {}, 64
  repeat
    local from = #followers + 1
    for _, text in ipairs(call('LRANGE', group.queue .. key, from, from + PAGE - 1)) do
      if leased[tonumber(text)] ~= FOLLOWER then break end
      leased[tonumber(text)] = nil
      followers[#followers + 1] = text
    end
  until #followers < from + PAGE - 1
  park(group, followers)
end

-- Undoes a lease that has no outcome.
local function put_back(group, position, kind)
  local is_behind_its_head = kind == FOLLOWER and not call('HGET', group.heads, position)
  if is_behind_its_head then park(group, {position}) else make_ready(group, position) end
end
