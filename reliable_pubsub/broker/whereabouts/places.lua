-- Tells an operator where a group's messages are.
--#include lua/records

-- Returns the group's keys, with its `cursor` and the `holders` of its leased positions.
-- The name is '' for a channel that has no group, where all that is kept waits for the first.
local function open_group(name)
  local group = group_keys(name)
  group.cursor = (name == '' and first_position() or first_unread(group)) - 1
  group.holders = all_leased(group)
  return group
end

-- Adds to the place of a waiting message which one it waits behind. Returns the bytes read.
local function note_head(group, position, entry, place)
  place.key = field(entry[2], 'key')
  if not place.key and call('ZSCORE', group.parked, position) then place.key = '' end
  local head = place.key and call('LINDEX', group.queue .. place.key, 0)
  if not head then return 0 end
  local record = record_of(group, head)
  place.behind = record and record.id or nil
  local head_entry = not place.behind and entry_of(group, head)
  if not head_entry then return 0 end
  place.behind = id_of(head_entry)
  return #body_of(head_entry)
end

-- Returns the fields of a Place, and the bytes read.
local function place_of(group, position, entry)
  local place = {state = 'waiting', clock_offset = channel.clock_offset}
  place.key = call('HGET', group.heads, position) or nil
  if place.key then place.holds_up = call('LLEN', group.queue .. place.key) - 1 end

  if position > group.cursor then
    place.ahead = position - group.cursor - 1 + call('ZCARD', group.ready)
  elseif group.holders[position] then
    place.state, place.consumer = 'running', group.holders[position]
    place.abandoned = not is_alive(group, place.consumer)
  elseif call('ZSCORE', group.retry_order, position) then
    place.state, place.due = 'retrying', tonumber(call('ZSCORE', group.retry, position))
  elseif call('ZSCORE', group.dead, position) then
    place.state = 'dead'
  elseif not call('ZSCORE', group.ready, position) and not call('ZSCORE', group.parked, position) then
    place.state = 'finished'
  end

  if place.state ~= 'waiting' or place.key then return place, 0 end
  return place, note_head(group, position, entry, place)
end

-- Returns a message's entry, record and place, and the bytes read; or nil if it is gone.
-- Unless `whole`, the body and the traceback are left out.
local function describe(group, position, whole)
  local record = record_of(group, position)
  local entry = record and record.entry and entry_without_body(record.entry, record.id, record.scope)
  if not entry or whole or call('ZSCORE', group.parked, position) then
    entry = entry_of(group, position) or entry
  end
  if not entry then return nil end

  local place, bytes_read = place_of(group, position, entry)
  bytes_read = bytes_read + #body_of(entry)
  local has_failed = place.state == 'dead' or place.state == 'retrying'
  if whole and has_failed and not record then refuse_old_record() end
  if not whole then entry = entry_without_body(entry[1], id_of(entry), field(entry[2], 'scope'), field(entry[2], 'to')) end
  if whole and record and record.cause then record.traceback = call('HGET', group.tracebacks, record.cause) or nil end
  local packed_record = record and next(record) and cmsgpack.pack(with_report(group, record))
  return {entry, packed_record or false, cmsgpack.pack(place)}, bytes_read
end
