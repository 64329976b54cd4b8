-- A channel's keys, and the time. An entry's stream id is "<position>-<admitted at, in ms>".
local base, stream = KEYS[1], KEYS[2]
local meta, groups, marks = base .. ':meta', base .. ':groups', base .. ':marks'
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Tells idle consumers that there is work. Busy ones look by themselves.
local function wake()
  if redis.call('HDEL', meta, 'waiting') == 1 then
    redis.call('PUBLISH', base .. ':wake', '')
  end
end

-- Notes the counters before their first change in each minute, for the dashboard.
local function sample(added, last_minute)
  local minute = math.floor(now / 60000)
  if minute ~= tonumber(last_minute) then
    local finished = redis.call('ZRANGE', groups, 0, -1, 'WITHSCORES')
    redis.call('HSET', meta, 'minute', minute)
    redis.call('LPUSH', base .. ':samples', minute .. ' ' .. added .. ' ' .. table.concat(finished, ' '))
    redis.call('LTRIM', base .. ':samples', 0, 60)
  end
end
