-- Failed messages wait for a time or, if they are put aside, for a receiver that is down.
--
-- `outages` has each receiver with such messages: its error and since when, or `over` once it has
-- succeeded again and they are due. It also has each need, with `is_need`: a receiver or an event
-- type that some consumer lacked. A message that has `needs` waits for a consumer that takes one of
-- them, but no longer than it would otherwise.
--#include lua/group
local FIRST_PROBE_GAP, LONGEST_PROBE_GAP = 1000, 30000

local function save_outages(group, outages)
  if next(outages) then
    call('HSET', group.state, 'outages', cmsgpack.pack(outages))
  else
    call('HDEL', group.state, 'outages')
  end
end

local function schedule_retry(group, position, record, outages)
  call('ZADD', group.retry_order, position, position)
  for _, need in ipairs(record.needs or {}) do
    call('ZADD', group.aside .. need, position, position)
    if not outages[need] then
      outages[need] = {is_need = true}
      save_outages(group, outages)
    end
  end
  if not record.awaits then return call('ZADD', group.retry, record.due or now, position) end
  for _, receiver in ipairs(record.awaits) do
    -- Those that it was never called for come first, then the others in turn.
    call('ZADD', group.aside .. receiver, record.called and now or position, position)
    if not outages[receiver] then
      outages[receiver] = {over = true}
      save_outages(group, outages)
    end
  end
end

local function unschedule_retry(group, position, record)
  call('ZREM', group.retry_order, position)
  call('ZREM', group.retry, position)
  if not record then return end
  for name in pairs(set_of(record.awaits or {}, record.needs or {})) do call('ZREM', group.aside .. name, position) end
end

-- Applies a consumer's findings: for each receiver its error, or '' if it has succeeded.
local function note_outages(group, outages, findings)
  for receiver, error in pairs(findings) do
    local known = outages[receiver]
    if error == '' then
      outages[receiver] = {over = true}
    else
      outages[receiver] = {error = error, since = known and known.since or now, probed = known and known.probed}
    end
  end
  if next(findings) then save_outages(group, outages) end
end

local function count_untried(group, receiver)
  return call('ZCOUNT', group.aside .. receiver, '-inf', channel.added)
end

-- The gaps grow with the outage, and leave nine tenths of a RATE_LIMIT to other messages.
local function next_probe_at(outage, request)
  local last = outage.probed or outage.since
  local gap = math.min(math.max((last - outage.since) / 4, FIRST_PROBE_GAP), LONGEST_PROBE_GAP)
  if request.rate_limit > 0 then gap = math.max(gap, 10 * request.rate_period / request.rate_limit) end
  return last + math.ceil(gap)
end

-- Returns the fields of each Down, the needs that messages wait for, and whether any messages have
-- become due.
local function review_outages(group, outages, request)
  local down, needs, has_resumed, has_changed = {}, {}, false, false
  for name, outage in pairs(outages) do
    local count = call('ZCARD', group.aside .. name)
    if outage.error and not outage.over then
      local probe_in = math.max(next_probe_at(outage, request) - now, 0)
      down[#down + 1] = {name, count, outage.error, count_untried(group, name), probe_in}
    elseif count == 0 then
      outages[name], has_changed = nil, true
    elseif outage.is_need then
      needs[#needs + 1] = name
    else
      has_resumed = true
    end
  end
  if has_changed then save_outages(group, outages) end
  return down, needs, has_resumed
end
