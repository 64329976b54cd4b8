-- Counts what takes a channel's memory.
-- Returns the fields of _Sizes (see memory.py), as MessagePack.
--#include lua/group
--#include lua/ids

local first = first_position()
local sizes = {
  entries = channel.added - first + 1,
  average_bytes = channel.bytes_added / math.max(channel.added, 1),
  failed = 0,
  failed_in_stream = 0,
  ids = call('ZCARD', ids),
  conflict_bytes = tonumber(call('HGET', meta, 'conflict_bytes')),
}

local bytes_at_mark, marked_position = unpack(call('ZRANGE', size_index, 0, 0, 'WITHSCORES'))
if marked_position then
  local up_to_mark = (marked_position - first + 1) * sizes.average_bytes
  sizes.stream_bytes = up_to_mark + channel.bytes_added - bytes_at_mark
else
  sizes.stream_bytes = sizes.entries * sizes.average_bytes
end

for _, name in ipairs(call('ZRANGE', groups, 0, -1)) do
  local group = group_keys(name)
  for _, set in ipairs({group.retry_order, group.dead}) do
    sizes.failed = sizes.failed + call('ZCARD', set)
    sizes.failed_in_stream = sizes.failed_in_stream + call('ZCOUNT', set, first, '+inf')
  end
end
return cmsgpack.pack(sizes)
