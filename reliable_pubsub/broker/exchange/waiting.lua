-- Takes messages that the group has read before, and that wait: those that are ready to run again,
-- retries that are due, and those that were put aside.
--#include exchange/batch
--#include lua/queues
--#include lua/records
--#include lua/retries
local SOURCES = {[RETRY] = 'retry', [ASIDE] = 'aside'}

-- Returns how many more messages may be looked up one by one.
local function places(batch, most)
  if batch.room <= 0 then return 0 end
  return math.min(batch.want - batch.count, batch.lookups, most or math.huge)
end

-- Hands out what is parked behind a head, up to the first message that has a record.
local function take_followers(batch, group, head)
  local key = places(batch) > 0 and call('HGET', group.heads, head)
  if not key then return end
  local positions, taken = call('LRANGE', group.queue .. key, 1, places(batch)), 0
  for i, record in ipairs(records_of(group, positions)) do
    local position = tonumber(positions[i])
    if record or batch.leased[position] or batch.room <= 0 then break end
    local entry = entry_of(group, positions[i])
    if not entry then break end
    hand_out(batch, position, FOLLOWER, entry)
    taken, batch.room, batch.lookups = i, batch.room - #body_of(entry), batch.lookups - 1
  end
  if taken > 0 then call('ZREM', group.parked, unpack(positions, 1, taken)) end
end

local function take_one(batch, group, position, record, scheduled_kind)
  local entry = entry_of(group, position)
  if not entry then
    batch.vanished = batch.vanished + 1
    drop_record(group, position, record)
    return release_key(group, position)
  end
  hand_out(batch, position, scheduled_kind or record and RECORDED or PLAIN, entry)
  batch.room = batch.room - #body_of(entry)
  if record then
    record.source, record.early = SOURCES[scheduled_kind], (record.due or 0) > now and not record.only_waits
    batch.records[#batch.records + 1] = {batch.count - 1, with_report(group, record)}
  end
end

-- Hands out messages that are ready or, if they have a `scheduled_kind`, wait for a retry.
-- Returns how many.
local function take(batch, group, positions, scheduled_kind)
  local taken = 0
  for i, record in ipairs(records_of(group, positions)) do
    if batch.room <= 0 then break end
    taken, batch.lookups = i, batch.lookups - 1
    if scheduled_kind then unschedule_retry(group, positions[i], record) end
    take_one(batch, group, tonumber(positions[i]), record, scheduled_kind)
  end
  if taken > 0 and not scheduled_kind then call('ZREM', group.ready, unpack(positions, 1, taken)) end
  return taken
end

local function take_from(batch, group, set, highest_score, scheduled_kind, most)
  local count = places(batch, most)
  if count <= 0 then return 0 end
  local positions = call('ZRANGE', set, '-inf', highest_score, 'BYSCORE', 'LIMIT', '0', count)
  return take(batch, group, positions, scheduled_kind)
end

-- Takes what was put aside for receivers that work again, or for needs that this consumer takes.
local function take_resumed(batch, group, outages, request, most)
  for receiver, outage in pairs(outages) do
    if outage.over then most = most - take_from(batch, group, group.aside .. receiver, '+inf', ASIDE, most) end
  end
  for _, need in ipairs(request.takes) do
    most = most - take_from(batch, group, group.aside .. need, '+inf', ASIDE, most)
  end
end

-- Takes one message for a receiver that is down: the newest that has had no first attempt, or else
-- the group's probe, if that is due.
local function take_trial(batch, group, outages, request, receiver)
  local outage, aside = outages[receiver], group.aside .. receiver
  if not outage or outage.over or places(batch) <= 0 then return end
  local untried = count_untried(group, receiver)
  if untried > 0 then return take(batch, group, call('ZRANGE', aside, untried - 1, untried - 1), ASIDE) end
  if next_probe_at(outage, request) > now then return end
  local records_before = #batch.records
  take(batch, group, call('ZRANGE', aside, 0, 0), ASIDE)
  if #batch.records == records_before then return end
  batch.records[#batch.records][2].probes, outage.probed = receiver, now
  save_outages(group, outages)
end

local function take_ready(batch, group, follow)
  local first = batch.count + 1
  take_from(batch, group, group.ready, '+inf')
  if not follow then return end
  for n = first, batch.count do
    if batch.leased[batch.positions[n]] == PLAIN then take_followers(batch, group, batch.positions[n]) end
  end
end

-- Takes what goes ahead of fresh messages. Returns whether more retries may be due.
local function take_ahead_of_fresh(batch, group, outages, request)
  for _, receiver in ipairs(request.trials) do take_trial(batch, group, outages, request, receiver) end
  local retries = take_from(batch, group, group.retry, now, RETRY, request.retries)
  take_resumed(batch, group, outages, request, request.resumed)
  take_ready(batch, group, request.follow)
  return retries == request.retries
end

-- Fills the places that fresh messages have left.
local function take_after_fresh(batch, group, outages, request, has_more_retries)
  take_resumed(batch, group, outages, request, math.huge)
  if request.spare and has_more_retries then take_from(batch, group, group.retry, now, RETRY) end
end
