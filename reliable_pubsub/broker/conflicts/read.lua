-- Reads conflicts, oldest first, up to about 2 MiB.
-- Arguments: after, the number of the last one that was read.
-- Returns for each: its fields as MessagePack, and its body.
--#include conflicts/keeping
local order, entries = conflict_keys()

local numbered = call('ZRANGE', order, args.after + 1, '+inf', 'BYSCORE', 'LIMIT', 0, 200, 'WITHSCORES')
local found, room = {}, BYTES_PER_CALL
for i = 1, #numbered, 2 do
  local conflict = cmsgpack.unpack(call('HGET', entries, numbered[i]))
  local body = conflict.body
  conflict.body, conflict.name, conflict.number = nil, numbered[i], tonumber(numbered[i + 1])
  found[#found + 1] = {cmsgpack.pack(conflict), body}
  room = room - #body
  if room <= 0 then break end
end
return found
