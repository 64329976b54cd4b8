-- What a group keeps of a message that did not go straight through: a record, and a copy of its
-- entry once the stream has moved on. Records that failed alike share one cause, with its traceback.
--#include lua/group
--#include old_formats/neighbours

-- Returns each position's record, or false. See Record in records.py.
local function records_of(group, positions)
  if not positions[1] then return {} end
  local records = call('HMGET', group.records, unpack(positions))
  for i, packed in ipairs(records) do records[i] = packed and cmsgpack.unpack(packed) end
  return records
end

local function record_of(group, position)
  return records_of(group, {position})[1]
end

local function save_record(group, position, record)
  call('HSET', group.records, position, cmsgpack.pack(record))
end

local function copy_out(group, position, entry)
  if entry then call('HSET', group.copies, position, cmsgpack.pack(entry)) end
end

-- Returns the entry from the stream, or else its copy.
local function entry_of(group, position)
  local entry = entry_at(position)
  if entry then return entry end
  local copy = call('HGET', group.copies, position)
  if copy then return cmsgpack.unpack(copy) end
  return entry_moved_by_0_1(group, position)
end

local function admitted_at(group, position)
  local entry = entry_of(group, position)
  return entry and time_of(entry)
end

-- When the group was last given a message: at its admission, its replay or a rewind. A rewind
-- notes only how far it reached, since a record for each message would cost too much.
local function waiting_since(group, position)
  local since = admitted_at(group, position)
  if not since then return nil end
  local rewound_at, rewound_to = unpack(call('HMGET', group.state, 'rewound_at', 'rewound_to'))
  if rewound_to and position <= tonumber(rewound_to) then since = math.max(since, rewound_at) end
  local record = record_of(group, position)
  return math.max(since, record and record.replayed or 0)
end

-- Counts the records of each cause in each state. A cause goes with its last record.
local function tally(group, cause, state, change)
  if not cause then return end
  if call('HINCRBY', group.tally, cause .. ' ' .. state, change) > 0 then return end
  call('HDEL', group.tally, cause .. ' ' .. state)
  for _, other_state in ipairs({'retrying', 'dead', 'replayed'}) do
    if call('HGET', group.tally, cause .. ' ' .. other_state) then return end
  end
  call('HDEL', group.causes, cause)
  call('HDEL', group.tracebacks, cause)
end

local function set_state(group, record, state)
  tally(group, record.cause, state, 1)
  tally(group, record.cause, record.state, -1)
  record.state = state
end

-- A place in the code keeps only so many wordings apart, as does the group. The others share the
-- place's own name.
local function name_of_cause(group, cause)
  local MOST_CAUSES, MOST_WORDINGS = 64, 16
  local name = cause.place .. cause.wording
  if call('HGET', group.causes, name) then return name, true end
  local names, wordings = call('HRANDFIELD', group.causes, MOST_CAUSES), 0
  for _, other in ipairs(names) do
    if string.sub(other, 1, #cause.place) == cause.place then wordings = wordings + 1 end
  end
  if #names < MOST_CAUSES and wordings < MOST_WORDINGS then return name, false end
  return cause.place, call('HGET', group.causes, cause.place)
end

local function set_cause(group, record, failure, state)
  tally(group, record.cause, record.state, -1)
  local cause = failure.cause
  local name, is_known = name_of_cause(group, cause)
  if not is_known then
    call('HSET', group.causes, name, cause.report)
    call('HSET', group.tracebacks, name, cause.traceback)
  end
  tally(group, name, state, 1)
  record.cause, record.state, record.error, record.report = name, state, failure.error, nil
  record.chain, record.checksum = cause.chain, cause.checksum
end

local function drop_record(group, position, record)
  call('HDEL', group.copies, position)
  if not record then return end
  tally(group, record.cause, record.state, -1)
  call('HDEL', group.records, position)
end

-- Returns the record as Python reads it, with the report that it shares with its cause.
local function with_report(group, record)
  if record.cause and not record.report then
    record.report = call('HGET', group.causes, record.cause) or nil
  end
  return record
end
