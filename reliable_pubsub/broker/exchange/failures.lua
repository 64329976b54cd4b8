-- Records the failures that a consumer reports.
--#include lua/queues
--#include lua/records
--#include lua/retries
local LONGEST_GAP_IN_PAUSE = 5000  -- A receiver that pauses again this soon has never resumed.

local function pause_group(group, state, failure)
  local ends = now + failure.pause
  if ends <= state.paused_until then return end
  call('HSET', group.state, 'paused_until', ends)
  if state.paused_until + LONGEST_GAP_IN_PAUSE < now then
    call('HSET', group.state, 'paused_at', now, 'paused_by', failure.receiver)
  elseif call('HGET', group.state, 'paused_by') ~= failure.receiver then
    call('HSET', group.state, 'changed_at', now, 'changed_by', failure.receiver)
  end
  state.paused_until = ends
end

-- Lists of failed messages read only their records, so the first failure notes which message it is.
local function identify(group, position, record)
  local entry = entry_of(group, position)
  record.entry = entry and entry[1] or format('%d-0', position)
  record.id = entry and id_of(entry) or ''
  record.scope = entry and field(entry[2], 'scope') or nil
  if may_be_trimmed_by_0_1(group) then copy_out(group, position, entry) end
end

local function note_attempt(record, failure)
  -- One that has spent no attempt keeps its time, if that is later.
  local keeps_its_time = (record.attempts or 0) == failure.attempts and not failure.pause
    and not record.forced and not record.only_waits
  local earliest = keeps_its_time and record.due or 0
  record.due = failure.delay and math.max(now + failure.delay, earliest)

  record.attempts, record.token, record.failed = failure.attempts, failure.token, now
  record.clock_offset = channel.clock_offset ~= 0 and channel.clock_offset or nil
  record.crashes, record.crashed_alone, record.forced = nil, nil, nil
  record.tries = failure.tries or record.tries
  if failure.fatal then record.fatal = (record.fatal or 0) + 1 end
  record.called = failure.delay and (failure.called or record.called or failure.attempts > 0) or nil
  record.awaits = failure.delay and failure.awaits[1] and failure.awaits or nil
  record.needs = failure.delay and failure.needs[1] and failure.needs or nil
  record.only_waits = record.needs and not failure.called and not record.awaits or nil
end

-- A failure with no `delay` makes a dead letter.
local function fail(group, state, kind, failure)
  local position = failure.position
  local record = kind > PLAIN and record_of(group, position) or {}
  if not record.entry then identify(group, position, record) end
  note_attempt(record, failure)
  if failure.keeps_cause then
    set_state(group, record, 'retrying')
  else
    set_cause(group, record, failure, failure.delay and 'retrying' or 'dead')
  end
  save_record(group, position, record)

  if failure.delay then
    schedule_retry(group, position, record, state.outages)
    local key = call('HGET', group.heads, position)
    if key then call('SADD', group.blocked, key) end
  else
    call('ZADD', group.dead, position, position)
    release_key(group, position)
  end
  if failure.pause then pause_group(group, state, failure) end
end

-- Returns how many of the failures count, and those among them that are a receiver's fault.
local function fail_leased(group, state, lease, failures)
  local leased, count, faults = lease.messages, 0, {}
  for _, failure in ipairs(failures) do
    local position, kind = failure.position, leased[failure.position]
    local is_behind_its_head = kind == FOLLOWER and not call('HGET', group.heads, position)
    if kind and not is_behind_its_head then
      if lease.follows then recall_followers(group, position, leased) end
      fail(group, state, kind, failure)
      leased[position] = nil
      count = count + 1
      if failure.is_fault then faults[#faults + 1] = failure end
    end
  end
  return count, faults
end

-- Returns the tokens of the failures that this call, or an earlier one, has recorded.
local function recorded_failures(group, failures, all_just_now)
  local tokens = {}
  for _, failure in ipairs(failures) do
    local is_recorded = all_just_now or (record_of(group, failure.position) or {}).token == failure.token
    if is_recorded then tokens[#tokens + 1] = failure.token end
  end
  return tokens
end

-- Keeps the last messages that failed, newest first, each with the number of successes since.
-- A call's own outcomes are taken to have come in the order of their positions.
local function note_latest_faults(group, packed_known, faults, successes)
  if not faults[1] and not successes[1] then return end
  local latest, is_outdated = {}, set_of(successes)
  local function keep(fault)
    if #latest == FAILURES_KEPT or fault.successes > FAILURES_KEPT or is_outdated[fault.position] then return end
    latest[#latest + 1] = fault
    is_outdated[fault.position] = true
  end

  table.sort(faults, function(a, b) return a.position > b.position end)
  for i = 1, math.min(#faults, FAILURES_KEPT) do
    local position, later_successes = faults[i].position, 0
    for _, success in ipairs(successes) do
      if success > position then later_successes = later_successes + 1 end
    end
    keep({position = position, at = now, successes = later_successes})
  end
  local known = packed_known and cmsgpack.unpack(packed_known) or {latest = {}}
  for _, fault in ipairs(known.latest) do
    fault.successes = fault.successes + #successes
    keep(fault)
  end

  if not latest[1] then return call('HDEL', group.state, 'failures') end
  local last = faults[1] or known
  call('HSET', group.state, 'failures', cmsgpack.pack({latest = latest, receiver = last.receiver, error = last.error}))
end
