-- Applies a consumer's outcomes, to the messages that it still has leased.
--#include exchange/failures
--#include lua/endings

-- Lets the keys of finished heads go on. Returns the positions that count as finished, since a
-- follower does only if all before it do, and whether a message has become ready.
local function advance_keys(group, leased, positions)
  local keys = call('HMGET', group.heads, unpack(positions))
  local is_follower, followers_left = {}, 0
  for i, position in ipairs(positions) do
    if not keys[i] and leased[position] == FOLLOWER then
      is_follower[position] = true
      followers_left = followers_left + 1
    end
  end

  local finished, made_work = {}, false
  for i, position in ipairs(positions) do
    if keys[i] then
      if leased[position] > PLAIN then call('SREM', group.blocked, keys[i]) end
      local passed, is_next_ready = advance(group, position, keys[i], is_follower, followers_left, leased)
      for _, follower in ipairs(passed) do finished[#finished + 1] = follower end
      followers_left = followers_left - #passed
      made_work = made_work or is_next_ready
    end
    if not is_follower[position] then finished[#finished + 1] = position end
  end
  return finished, made_work
end

-- Returns the positions that have finished, and whether a message has become ready.
local function finish(group, leased, done)
  local positions, made_work = {}, false
  for _, position in ipairs(done) do
    if leased[position] then positions[#positions + 1] = position end
  end
  if not positions[1] then return positions, false end
  if call('EXISTS', group.heads) == 1 then positions, made_work = advance_keys(group, leased, positions) end
  for _, position in ipairs(positions) do
    if leased[position] > PLAIN then drop_record(group, position, record_of(group, position)) end
    leased[position] = nil
  end
  if positions[1] and call('EXISTS', group.copies) == 1 then call('HDEL', group.copies, unpack(positions)) end
  call('ZINCRBY', groups, #positions, group.name)
  return positions, made_work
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

-- Takes back what the consumer gave back, or was sent in a reply that never arrived. Returns
-- whether there was any.
local function take_back_all_but(group, state, lease, kept)
  local leased, is_kept, took_any = lease.messages, set_of(kept), false
  for position, kind in pairs(leased) do
    if not is_kept[position] then
      if lease.follows then recall_followers(group, position, leased) end
      local record = (kind == RETRY or kind == ASIDE) and record_of(group, position)
      if record then schedule_retry(group, position, record, state.outages) else put_back(group, position, kind) end
      leased[position] = nil
      took_any = true
    end
  end
  return took_any
end

local function without(list, is_left_out)
  local others = {}
  for _, item in ipairs(list) do
    if not is_left_out[item] then others[#others + 1] = item end
  end
  return others
end

-- Leaves in the lease only what the consumer keeps. Returns what it has `lost`, whether it has
-- `made_work` for its peers, and whether it is `in_step`: it had leased all that it named.
local function settle(group, state, lease, request)
  local finished, made_ready = finish(group, lease.messages, request.done)
  if request.skipped[1] then
    call('HINCRBY', group.state, 'skipped', math.min(#request.skipped, #finished))
    note_skips(group.name, 'skipped', request.skipped, state.cursor)
  end
  local failed_count, faults = fail_leased(group, state, lease, request.failed)
  if faults[1] or state.failures then
    note_latest_faults(group, state.failures, faults, without(finished, set_of(request.skipped)))
  end
  local took_back = take_back_all_but(group, state, lease, request.kept)
  local lost = without(request.kept, lease.messages)
  return {
    lost = lost,
    made_work = made_ready or failed_count > 0 or took_back,
    in_step = #finished == #request.done and failed_count == #request.failed and not lost[1],
  }
end
