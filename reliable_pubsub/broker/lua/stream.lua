-- Reads the stream. An entry is as Redis gives it: its stream id, "<position>-<admitted at, in ms>",
-- and a list of names and values in turn, which starts with the message's id and its body.
--#include lua/channel

local function position_of(entry)
  return tonumber(string.match(entry[1], '^%d+'))
end

local function time_of(entry)
  return tonumber(string.match(entry[1], '%d+$'))
end

local function id_of(entry)
  return entry[2][2]
end

local function body_of(entry)
  return entry[2][4]
end

local function field(fields, name)
  for i = 1, #fields, 2 do
    if fields[i] == name then return fields[i + 1] end
  end
end

-- Messages that have no ordering key share the empty one.
local function ordering_key_of(entry)
  return field(entry[2], 'key') or ''
end

-- What a list shows of a message.
local function entry_without_body(stream_id, message_id, scope, addressee)
  return {stream_id, {'id', message_id, 'body', '', 'scope', scope or '', 'to', addressee or ''}}
end

local function entry_at(position)
  return call('XRANGE', stream, position, position)[1]
end

-- The position of the oldest entry kept, or of the next one to come.
local function first_position()
  local first = call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
  return first and position_of(first) or channel.added + 1
end

-- The first position from `low` on that was admitted at `time` or later, or else `high`.
local function position_at(time, low, high)
  local probe = low  -- Most often the answer, so it is tried first.
  while low < high do
    local entry = entry_at(probe)
    if entry and time_of(entry) >= time then high = probe else low = probe + 1 end
    probe = math.floor((low + high) / 2)
  end
  return low
end

-- The last position up to `last` that can be read from `first` on within about 2 MiB.
local function within_budget(first, last)
  if first == last then return last end
  local second_mark = call('ZRANGE', size_index, first, last, 'BYSCORE', 'LIMIT', 1, 1, 'WITHSCORES')
  return tonumber(second_mark[2]) or last
end
