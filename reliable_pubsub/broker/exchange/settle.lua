-- Applies a consumer's outcomes, to the messages that it still has leased.
--#include lua/group

-- Returns the positions that have finished, and whether a message has become ready.
local function finish(group, leased, done)
  local positions, recorded, made_work = {}, {}, false
  for i = 1, #done do
    if leased[done[i]] then positions[#positions + 1] = done[i] end
  end
  if not positions[1] then return positions, false end
  if call('EXISTS', group.heads) == 1 then
    --#include exchange/ordered
    positions, made_work = advance_keys(group, leased, positions)
  end
  for i = 1, #positions do
    local position = positions[i]
    if leased[position] > PLAIN then recorded[#recorded + 1] = position end
    leased[position] = nil
  end
  if recorded[1] then
    --#include lua/records
    for i, record in ipairs(records_of(group, recorded)) do drop_record(group, recorded[i], record) end
  end
  if positions[1] and call('EXISTS', group.copies) == 1 then call('HDEL', group.copies, unpack(positions)) end
  call('ZINCRBY', groups, #positions, group.name)
  return positions, made_work
end

-- Takes back what the consumer gave back, or was sent in a reply that never arrived. Returns
-- whether there was any.
local function take_back_all_but(group, state, lease, kept)
  local leased, is_kept, unkept = lease.messages, set_of(kept), {}
  for position in pairs(leased) do
    if not is_kept[position] then unkept[#unkept + 1] = position end
  end
  if not unkept[1] then return false end
  --#include lua/queues
  --#include lua/records
  --#include lua/retries
  for _, position in ipairs(unkept) do
    local kind = leased[position]
    if kind then  -- A follower may have been recalled with its head.
      if lease.follows then recall_followers(group, position, leased) end
      local record = (kind == RETRY or kind == ASIDE) and record_of(group, position)
      if record then schedule_retry(group, position, record, state.outages) else put_back(group, position, kind) end
      leased[position] = nil
    end
  end
  return true
end

local function without(list, is_left_out)
  local others = {}
  for i = 1, #list do
    if not is_left_out[list[i]] then others[#others + 1] = list[i] end
  end
  return others
end

-- Leaves in the lease only what the consumer keeps. Returns what it has `lost`, whether it has
-- `made_work` for its peers, and whether it is `in_step`: it had leased all that it named.
local function settle(group, state, lease, request)
  local finished, made_ready = finish(group, lease.messages, request.done)
  if request.skipped[1] then
    --#include lua/endings
    call('HINCRBY', group.state, 'skipped', math.min(#request.skipped, #finished))
    note_skips(group.name, 'skipped', request.skipped, state.cursor)
  end
  local failed_count, faults = 0, {}
  if request.failed[1] then
    --#include exchange/failures
    failed_count, faults = fail_leased(group, state, lease, request.failed)
  end
  if faults[1] or state.failures then
    --#include exchange/failures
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
