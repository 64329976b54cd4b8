-- Describes a channel and its groups, in a time that doesn't grow with the backlog.
-- Arguments: backup_list.
-- Returns a ChannelState as JSON.
--#include lua/pauses
--#include lua/records
--#include lua/retries

-- An empty table would become a JSON object, so it is left out.
local function list(items)
  return items[1] and items or nil
end

local function unpacked(packed)
  return packed and cmsgpack.unpack(packed) or nil
end

-- The oldest by position may only just have been handed back, so each queue's first is asked.
local function backlog_since(group)
  local earliest = math.huge
  for _, position in pairs({first_unread(group), lowest(group.ready), lowest(group.parked)}) do
    earliest = math.min(earliest, waiting_since(group, position) or math.huge)
  end
  return earliest < math.huge and earliest or nil
end

local function live_consumers(group, leases)
  local consumers = {}
  for i, name in ipairs(call('ZRANGE', group.leases, now, '+inf', 'BYSCORE')) do
    consumers[i] = {
      name = name,
      settings = cjson.decode(call('HGET', group.consumers, name)),
      lacks = leases[name].lacks,
      waits_for = leases[name].waits_for,
      is_older = is_of_older_release(leases[name]),
    }
  end
  return list(consumers)
end

local function receivers_down(group, outages)
  local down = {}
  for receiver, outage in pairs(outages) do
    local waiting = (outage.over or outage.is_need) and 0 or call('ZCARD', group.aside .. receiver)
    if waiting > 0 then
      down[#down + 1] = {receiver = receiver, error = outage.error, since = outage.since, waiting = waiting}
    end
  end
  return list(down)
end

local function needs_of(group, outages)
  local needs = {}
  for need, outage in pairs(outages) do
    local waiting = outage.is_need and call('ZCARD', group.aside .. need) or 0
    if waiting > 0 then needs[#needs + 1] = {need, waiting} end
  end
  return list(needs)
end

local function some_blocked_keys(group)
  local blocked = {}
  for i, key in ipairs(call('SRANDMEMBER', group.blocked, 20)) do
    blocked[i] = {key = key, parked = call('LLEN', group.queue .. key) - 1}
  end
  return list(blocked)
end

-- Returns the consumers' RATE_LIMIT, if all its places are taken. See exchange/rate.lua.
local function reached_limit(group, consumers, leases)
  local limit = consumers and consumers[1].settings.RATE_LIMIT
  if type(limit) ~= 'string' then return nil end
  local most, seconds = string.match(limit, '(%d+) in (%S+) s')
  local total_before = call('ZRANGE', group.starts, now - seconds * 1000, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
  local taken = total_before and call('HGET', group.state, 'started') - total_before or 0
  for _, lease in pairs(leases) do taken = taken + #(lease.unstarted or {}) end
  -- Places come free all the time, and stay so until a consumer's next call.
  return taken >= most * 0.9 and limit or nil
end

local function describe_group(group)
  local stalled, outages, skipped, discards, failures, lost_pause =
    unpack(call('HMGET', group.state, 'stalled', 'outages', 'skipped', 'discards', 'failures', 'lost_pause'))
  local leases, in_flight = leases_of(group), 0
  for _, lease in pairs(leases) do
    for _ in pairs(lease.messages) do in_flight = in_flight + 1 end
  end
  local parked, unread = call('ZCARD', group.parked), channel.added + 1 - first_unread(group)
  local consumers = live_consumers(group, leases)
  return {
    name = group.name,
    backlog = unread + parked + call('ZCARD', group.ready),
    in_flight = in_flight,
    parked = parked,
    retrying = call('ZCARD', group.retry_order),
    dead = call('ZCARD', group.dead),
    finished = tonumber(call('ZSCORE', groups, group.name)),
    skipped = tonumber(skipped),
    discards = unpacked(discards),
    failures = unpacked(failures),
    oldest_at = admitted_at(group, oldest_waiting(group)),
    waiting_since = backlog_since(group),
    blocked_keys = call('SCARD', group.blocked),
    blocked = some_blocked_keys(group),
    consumers = consumers,
    limit = reached_limit(group, consumers, leases),
    down = receivers_down(group, read_outages(outages)),
    needs = needs_of(group, read_outages(outages)),
    has_stalled_release = stalled and true,
    pause = pause_of(group),
    lost_pause = unpacked(lost_pause),
  }
end

local described = {}
for i, name in ipairs(call('ZRANGE', groups, 0, -1)) do described[i] = describe_group(group_keys(name)) end
local first = first_position()
local duplicates, dropped, dropped_at, dropped_lately, keyless, lost_at, conflicts_dropped = unpack(call(
  'HMGET', meta, 'duplicates', 'dropped', 'dropped_at', 'dropped_lately', 'keyless', 'lost_at', 'conflicts_dropped'))

return cjson.encode({
  now = now,
  clock_offset = channel.clock_offset,
  added = channel.added,
  length = channel.added - first + 1,
  oldest_at = first <= channel.added and time_of(entry_at(first)) or nil,
  groups = list(described),
  duplicates = tonumber(duplicates) or 0,
  conflicts = call('ZCARD', base .. ':conflicts'),
  conflicts_dropped = tonumber(conflicts_dropped),
  dropped = tonumber(dropped) or 0,
  dropped_at = tonumber(dropped_at),
  dropped_lately = tonumber(dropped_lately),
  keyless = unpacked(keyless),
  lost_at = tonumber(lost_at),
  may_read_backup = may_call('LLEN', args.backup_list),
})
