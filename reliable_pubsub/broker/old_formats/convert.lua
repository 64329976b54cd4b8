-- Converts a batch of what 0.1.0 and 0.2.0 have stored for a group.
-- Arguments: group.
-- Returns 'older consumers' while those work for it, 'more' if it should be called again, or 'done'.
--#include lua/rights
--#include lua/wake
--#include old_formats/strays
local group = group_keys(args.group)
local BATCH, COPIED = 200, 2  -- COPIED was a kind of leased message in 0.1.0.

-- They have run out, and are freed like any other.
local function convert_leases()
  for consumer, lease in pairs(leases_of(group)) do
    if is_of_older_release(lease) then
      lease.format, lease.number, lease.alone = GROUP_FORMAT, lease.turn, lease.marked
      lease.turn, lease.marked = nil, nil
      for position, kind in pairs(lease.messages) do
        if kind == COPIED then lease.messages[position] = RECORDED end
      end
      call('HSET', group.leased_by, consumer, cmsgpack.pack(lease))
    end
  end
end

local function record_in(hash)
  local record = {}
  for _, name in ipairs({'attempts', 'crashes', 'killer', 'failed', 'report'}) do record[name] = field(hash, name) end
  if record.failed then record.entry, record.id = field(hash, 'entry'), field(hash, 'id') end
  return next(record) and record
end

-- Returns the bytes that it has moved.
local function convert_message(position)
  local hash = call('HGETALL', old_record_key(group, position))
  local entry, record = entry_in_old_record(hash), record_of(group, position) or record_in(hash)
  if record then
    -- 0.2.0 kept as text the numbers that it took from a hash.
    for _, name in ipairs({'attempts', 'crashes', 'failed', 'clock_offset'}) do record[name] = tonumber(record[name]) end
    if record.killer then record.crashed_alone, record.killer = true, nil end
    if record.failed and not record.entry then record.entry, record.id = format('%d-0', position), '' end
    save_record(group, position, record)
    if may_be_trimmed_by_0_1(group) then entry = entry or entry_at(position) end
  end
  copy_out(group, position, entry)
  if hash[1] then drop_old_record(group, position) end
  return entry and #body_of(entry) or 0
end

-- Returns true when it has reached the last unfinished message.
local function convert_some_messages()
  local first = (tonumber(call('HGET', group.state, 'converted_to')) or 0) + 1
  local positions = positions_among(unfinished_sets(group), all_leased(group), first, math.huge, BATCH)
  local room = BYTES_PER_CALL
  for _, position in ipairs(positions) do
    room = room - convert_message(position)
    call('HSET', group.state, 'converted_to', position)
    if room <= 0 then return false end
  end
  return #positions < BATCH
end

-- A group of 0.1.0 that began among strays started before the first position.
local function mend_cursor()
  local cursor = first_unread(group) - 1
  if cursor >= 0 then return end
  call('HSET', group.state, 'cursor', 0)
  call('ZINCRBY', groups, -cursor, group.name)
end

check_rights()
if call('EXISTS', group.state) == 0 then return 'done' end
if find_older_consumers(group) then
  call('HDEL', group.state, 'converted_to')
  return HELD_BY_OLDER_CONSUMERS
end
if has_strays() and not delete_some_strays() then return 'more' end
if not convert_some_messages() then return 'more' end
convert_leases()
mend_cursor()
rebuild_queues(group)
call('UNLINK', group.state .. ':deployed', group.state .. ':releases')  -- How 0.2.0 chose its `lead`.
call('HDEL', group.state, 'converted_to', 'lead')
mark_as_converted(group)
call_consumers(group.name)
return 'done'
