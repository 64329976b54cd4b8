-- Deletes dead letters.
-- Arguments: group, names (see choice.lua).
-- Returns how many were still dead letters.
--#include lua/rights
--#include dead/choice
local group = group_keys(args.group)

-- They count as finished, so the dashboard's chart needs each minute's discards to take off.
local function note_discards(count)
  local this_minute, recent = math.floor(now / 60000), {}
  local packed = call('HGET', group.state, 'discards')
  for _, earlier in ipairs(packed and cmsgpack.unpack(packed) or {}) do
    local minute, its_count = unpack(earlier)
    if minute == this_minute then
      count = count + its_count
    elseif minute > this_minute - 60 then
      recent[#recent + 1] = earlier
    end
  end
  call('HSET', group.state, 'discards', cmsgpack.pack({{this_minute, count}, unpack(recent)}))
end

check_rights()
local letters = chosen_among(group, group.dead, args.names)
for _, letter in ipairs(letters) do
  call('ZREM', group.dead, letter.position)
  drop_record(group, letter.position, letter.record)
end
if letters[1] then
  keep_time()
  note_discards(#letters)
  call('ZINCRBY', groups, #letters, group.name)
end
return #letters
