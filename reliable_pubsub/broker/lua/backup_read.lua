-- Reads the oldest entries of a backup list, up to about 2 MiB, and removes nothing.
-- KEYS: the list. ARGV: BACKUP_PUSH, the most entries.
-- Returns: the list's length, the entries from the oldest on.
local list, left = KEYS[1], ARGV[1] == 'left'
local length = redis.call('LLEN', list)
local most = math.min(tonumber(ARGV[2]), length)
local entries, room, step = {}, 2 * 1024 * 1024, 1
while #entries < most and room > 0 do
  local from, to = #entries, math.min(#entries + step, most) - 1
  local part = redis.call('LRANGE', list, left and -1 - to or from, left and -1 - from or to)
  for i = 1, #part do
    if room <= 0 then break end
    entries[#entries + 1] = part[left and #part + 1 - i or i]
    room = room - #entries[#entries]
  end
  step = math.min(step * 2, 32)  -- Small steps, since the sizes are known only afterwards.
end
return {length, entries}
