-- A release is a set of receivers, as JSON. Of those that consumers have, the one that appeared
-- last leads, and a consumer that lacks any of its receivers stands by.
--#include lua/group
--#include lua/wake
local MOST_RELEASES = 16

local function missing_from(release, other)
  local has, missing = {}, {}
  for _, receiver in ipairs(cjson.decode(release)) do has[receiver] = true end
  for _, receiver in ipairs(cjson.decode(other)) do
    if not has[receiver] then missing[#missing + 1] = receiver end
  end
  return missing
end

-- Returns the release that leads, if any.
local function choose_lead(group)
  local before, lead, latest = call('HGET', group.state, 'lead'), false, -1
  for _, release in ipairs(call('HVALS', group.deployed)) do
    local appeared = tonumber(call('ZSCORE', group.releases, release)) or 0
    if appeared > latest then lead, latest = release, appeared end
  end
  if not lead then
    call('HDEL', group.state, 'lead')
    call('DEL', group.releases)
  elseif lead ~= before then
    call('HSET', group.state, 'lead', lead)
    if before then call_consumers(group.name) end
  end
  return lead
end

-- `age` is how long ago the consumer first joined. A release that comes back with nothing that the
-- lead lacks keeps its place: an old consumer may just have been restarted in the middle of a deploy.
local function deploy(group, consumer, release, age, lead)
  local is_new = not lead or not call('ZSCORE', group.releases, release)
    or missing_from(lead, release)[1]
  for _, other in ipairs(call('HVALS', group.deployed)) do is_new = is_new and other ~= release end
  if is_new then
    local latest = lead and call('ZSCORE', group.releases, lead) or 0
    call('ZADD', group.releases, math.max(now, latest + 1) - age, release)
    call('ZREMRANGEBYRANK', group.releases, 0, -MOST_RELEASES - 1)
  end
  call('HSET', group.deployed, consumer, release)
  return choose_lead(group)
end

-- Returns the receivers for which a failed message should wait. On an ordered channel its key
-- would wait too, so there consumers that stand by don't count.
local function deployed_receivers(group, lead, ordered)
  local known, receivers = {}, {}
  for _, release in ipairs(call('HVALS', group.deployed)) do
    if not known[release] and not (ordered and lead and missing_from(release, lead)[1]) then
      for _, receiver in ipairs(cjson.decode(release)) do receivers[#receivers + 1] = receiver end
    end
    known[release] = true
  end
  return receivers
end

-- For a consumer that will fetch no more.
local function retire(group, consumer)
  call('ZREM', group.idle, consumer)
  if call('HDEL', group.deployed, consumer) == 1 then choose_lead(group) end
end

local function forget_consumer(group, consumer)
  retire(group, consumer)
  call('HDEL', group.leased_by, consumer)
  call('HDEL', group.consumers, consumer)
  call('ZREM', group.leases, consumer)
end
