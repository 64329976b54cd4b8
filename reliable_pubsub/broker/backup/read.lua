-- Reads the oldest entries of a backup list, up to about 2 MiB, and removes nothing.
-- KEYS: the list. Arguments: is_pushed_left, most.
-- Returns: the list's length, and the entries from the oldest on.
--#include backup/lists
local list = KEYS[1]

local length = call('LLEN', list)
local most = math.min(args.most, length)
local entries, room, step = {}, BYTES_PER_CALL, 1
while #entries < most and room > 0 do
  local last = math.min(#entries + step, most) - 1
  for _, entry in ipairs(oldest_first(list, #entries, last, args.is_pushed_left)) do
    if room <= 0 then break end
    entries[#entries + 1] = entry
    room = room - #entry
  end
  step = math.min(step * 2, 32)  -- Small steps, since the sizes are known only afterwards.
end
return {length, entries}
