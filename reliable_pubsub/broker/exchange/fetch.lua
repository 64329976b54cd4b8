-- Takes messages for a consumer, and adds them to its lease.
--#include lua/queues
--#include lua/records
--#include lua/retries
local MOST_LOOKUPS = 256  -- For messages that are read one by one.
local SOURCES = {[RETRY] = 'retry', [ASIDE] = 'aside'}

-- The messages are kept in columns, which are faster to pack and to read.
local function new_batch(leased, want)
  return {
    leased = leased, want = want, count = 0, room = BYTES_PER_CALL, lookups = MOST_LOOKUPS,
    vanished = 0, passed_over = 0,
    positions = {}, stream_ids = {}, ids = {}, bodies = {}, details = {}, records = {},
  }
end

local function hand_out(batch, position, kind, entry)
  local n, fields = batch.count + 1, entry[2]
  batch.count, batch.leased[position], batch.positions[n] = n, kind, position
  batch.stream_ids[n], batch.ids[n], batch.bodies[n] = entry[1], fields[2], fields[4]
  if fields[5] then
    local details = {[fields[5]] = fields[6]}
    for i = 7, #fields, 2 do details[fields[i]] = fields[i + 1] end
    batch.details[n] = details
  end
  if kind == FOLLOWER then batch.follows = true end
end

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

-- Returns the kind of lease for a message that joins a key's queue now, or nil if it must be parked.
local function kind_at_end_of_queue(batch, group, key, follow)
  local last = tonumber(call('LINDEX', group.queue .. key, '-1'))
  if not last then return PLAIN end
  local last_kind = batch.leased[last]
  if follow and last_kind and last_kind <= PLAIN then return FOLLOWER end
end

-- Queues entries by key. Hands out the heads and, with `follow`, those behind our own; parks the rest.
local function enqueue(batch, group, entries, positions, follow)
  local queued, kind_of_next, heads, parked = {}, {}, {}, {}
  for i, entry in ipairs(entries) do
    local key, text = ordering_key_of(entry), format('%d', positions[i])
    local kind = kind_of_next[key]
    if not queued[key] then
      kind = kind_at_end_of_queue(batch, group, key, follow)
      queued[key] = {}
      if follow and kind then kind_of_next[key] = FOLLOWER end
    end
    table.insert(queued[key], text)
    if kind == PLAIN then heads[#heads + 1], heads[#heads + 2] = text, key end
    if kind then hand_out(batch, positions[i], kind, entry) else parked[#parked + 1] = text end
  end
  for key, texts in pairs(queued) do redis.call('RPUSH', group.queue .. key, unpack(texts)) end
  if heads[1] then redis.call('HSET', group.heads, unpack(heads)) end
  park(group, parked)
end

-- Reads on from the cursor, and returns the new one.
local function take_unread(batch, group, request, cursor)
  -- Parking and passing over fill no batch, so their work is capped apart.
  local stop = math.min(channel.added, cursor + math.max(batch.want, 128))
  while batch.count < batch.want and batch.room > 0 and cursor < stop do
    local last = within_budget(cursor + 1, math.min(stop, cursor + batch.want - batch.count))
    local entries, own_entries, positions = call('XRANGE', stream, cursor + 1, last), {}, {}
    local missing = last - cursor - #entries  -- Something else may have deleted some.
    batch.vanished = batch.vanished + math.max(missing, 0)
    for i, entry in ipairs(entries) do
      local position, fields = missing == 0 and cursor + i or position_of(entry), entry[2]
      batch.room = batch.room - #fields[4]
      if fields[5] and not is_for(group, entry) then
        batch.passed_over = batch.passed_over + 1
      elseif request.ordered then
        own_entries[#own_entries + 1], positions[#positions + 1] = entry, position
      else
        hand_out(batch, position, PLAIN, entry)
      end
    end
    if own_entries[1] then enqueue(batch, group, own_entries, positions, request.follow) end
    cursor = last
  end
  return cursor
end

-- Fills the batch, up to about 2 MiB. Retries and resumed messages go first as far as the request
-- allows, and otherwise get the places that fresh ones leave.
local function fetch(batch, group, state, request)
  for _, receiver in ipairs(request.trials) do take_trial(batch, group, state.outages, request, receiver) end
  local retries = take_from(batch, group, group.retry, now, RETRY, request.retries)
  take_resumed(batch, group, state.outages, request, request.resumed)
  take_ready(batch, group, request.follow)

  local cursor = state.cursor
  if batch.lookups > 0 then cursor = take_unread(batch, group, request, cursor) end
  if cursor == channel.added then
    take_resumed(batch, group, state.outages, request, math.huge)
    if request.spare and retries == request.retries then take_from(batch, group, group.retry, now, RETRY) end
  end
  if cursor ~= state.cursor then call('HSET', group.state, 'cursor', cursor) end
  state.cursor = cursor
  local finished = batch.vanished + batch.passed_over
  if finished > 0 then
    call('ZINCRBY', groups, finished, group.name)
    call('HSET', group.state, 'passed_over_at', now)
  end
end

-- Returns the fields of _Columns, or nil for an empty batch. The bodies go apart.
local function columns_of(batch)
  if batch.count == 0 then return nil end
  if next(batch.details) then
    local none = {headers = ''}  -- An empty table would be packed as a list.
    for n = 1, batch.count do batch.details[n] = batch.details[n] or none end
  end
  return {
    stream_ids = table.concat(batch.stream_ids, '-'), ids = table.concat(batch.ids, '\0'),
    details = batch.details, records = batch.records,
  }
end
