--#include lua/channel

-- Returns a message's details as the names and values, in turn, that its stream entry has.
local function fields_of(details)
  local fields = {}
  for name, value in pairs(details) do
    if value == true then value = 1 end
    if type(value) == 'number' then value = format('%d', value) end
    fields[#fields + 1] = name
    fields[#fields + 1] = value
  end
  return fields
end

-- Appends messages to the stream, and gives each its `position`. A message has an `id`, a `body`
-- and perhaps `details`. Each body is repeated on the Pub/Sub channel `echo`, if there is one.
-- With the argument `keeps_results`, a message can then be found by its id: see results/.
local function append(messages, echo)
  -- Searches by time need stamps that never go back, but one from a wrong clock must not last.
  local lead = channel.last_stamp - now
  local stamp = lead > 0 and lead < CLOCK_STEP and channel.last_stamp or now
  local clock_has_stepped = math.abs(channel.clock_offset) > CLOCK_STEP
  local position, bytes, stamp_text = channel.added, channel.bytes_added, format('%d', stamp)

  for i = 1, #messages do
    local message = messages[i]
    local id, body, details = message.id, message.body, message.details
    if clock_has_stepped then  -- The stamp then doesn't tell when the message was published.
      details = details or {}
      details.published = details.published or now - channel.clock_offset
    end
    position = position + 1
    message.position = position

    local stream_id, size = format('%d-%s', position, stamp_text), #id + #body
    if details then
      redis.call('XADD', stream, stream_id, 'id', id, 'body', body, unpack(fields_of(details)))
      size = size + #(details.headers or '') + #(details.key or '')
    else
      redis.call('XADD', stream, stream_id, 'id', id, 'body', body)
    end
    -- With the position of each MiB, readers can bound their bytes without reading the entries.
    if bytes % MIB + size >= MIB then call('ZADD', size_index, position, bytes + size) end
    bytes = bytes + size
    if echo then call('PUBLISH', echo, body) end
    if args.keeps_results then redis.call('HSET', base .. ':positions', id, format('%d', position)) end
  end

  redis.call('HSET', meta, 'added', format('%d', position), 'bytes', format('%d', bytes), 'time', stamp_text)
  channel.added, channel.bytes_added, channel.last_stamp = position, bytes, stamp
end
