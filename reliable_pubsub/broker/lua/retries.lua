-- Failed messages wait for a time or, if they are put aside, for a receiver that is down.
--
-- `outages` has each receiver with such messages: its error and since when, or `over` once it has
-- succeeded again and they are due.
--#include lua/group

local function read_outages(packed)
  return packed and cmsgpack.unpack(packed) or {}
end

local function save_outages(group, outages)
  if next(outages) then
    call('HSET', group.state, 'outages', cmsgpack.pack(outages))
  else
    call('HDEL', group.state, 'outages')
  end
end

local function schedule_retry(group, position, record, outages)
  call('ZADD', group.retry_order, position, position)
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
  for _, receiver in ipairs(record and record.awaits or {}) do
    call('ZREM', group.aside .. receiver, position)
  end
end

-- Applies a consumer's findings: for each receiver its error, or '' if it has succeeded.
local function note_outages(group, outages, findings)
  for receiver, error in pairs(findings) do
    local known = outages[receiver]
    if error == '' then
      outages[receiver] = {over = true}
    else
      outages[receiver] = {error = error, since = known and known.since or now}
    end
  end
  if next(findings) then save_outages(group, outages) end
end

-- Takes turns between the newest uncalled message and any, since a run of them may all be bad.
local function choose_probe(group, receiver)
  local aside, rank = group.aside .. receiver, 0
  local uncalled = call('ZCOUNT', aside, '-inf', channel.added)
  if uncalled > 0 then rank = uncalled % 2 == 0 and uncalled - 1 or now * 7919 % uncalled end
  return call('ZRANGE', aside, rank, rank)
end

-- Returns the receivers that are down, each with its count and error, and whether any messages
-- have become due. An outage also ends when there are consumers, and none has its receiver.
local function review_outages(group, outages, deployed)
  local down, has_resumed, has_changed = {}, false, false
  for receiver, outage in pairs(outages) do
    local count = call('ZCARD', group.aside .. receiver)
    if not outage.over and next(deployed) and not deployed[receiver] then
      outage.over, has_changed = true, true
    end
    if not outage.over then
      down[#down + 1] = {receiver, count, outage.error}
    elseif count > 0 then
      has_resumed = true
    else
      outages[receiver], has_changed = nil, true
    end
  end
  if has_changed then save_outages(group, outages) end
  return down, has_resumed
end
