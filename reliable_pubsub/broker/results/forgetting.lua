--#include lua/group

-- A message that succeeds takes its id out of `:positions`. This finds those that were discarded or
-- skipped, in a sample, once nothing is left of them. Tells if there may be many more.
local function forget_positions()
  local SAMPLE = 50
  local sample = call('HRANDFIELD', base .. ':positions', SAMPLE, 'WITHVALUES')
  if not sample[1] then return false end
  local first, names, gone = first_position(), call('ZRANGE', groups, 0, -1), {}
  for i = 1, #sample, 2 do
    local position = sample[i + 1]
    local is_kept = tonumber(position) >= first
    for _, name in ipairs(names) do
      is_kept = is_kept or call('HGET', group_keys(name).copies, position)
    end
    if not is_kept then gone[#gone + 1] = sample[i] end
  end
  if gone[1] then call('HDEL', base .. ':positions', unpack(gone)) end
  return #gone > SAMPLE / 2
end
