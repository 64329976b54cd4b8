--#include lua/calls

-- Returns a list's entries from `first` to `last`, where the oldest is number 0.
local function oldest_first(list, first, last, is_pushed_left)
  if not is_pushed_left then return call('LRANGE', list, first, last) end
  local newest_first, entries = call('LRANGE', list, -1 - last, -1 - first), {}
  for i, entry in ipairs(newest_first) do entries[#newest_first + 1 - i] = entry end
  return entries
end
