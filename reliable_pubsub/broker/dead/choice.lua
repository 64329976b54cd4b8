-- An operator names a message "<position>-<admitted at>-<failed at>", as far as that matters. A
-- position alone may by now be another message's, if Redis has lost data.
--#include lua/records

-- Returns the `position` and `record` of each named message that is in the set.
local function chosen_among(group, set, names)
  local chosen, is_chosen = {}, {}
  for _, name in ipairs(names) do
    local position = tonumber(string.match(name, '^%d+'))
    if not is_chosen[position] and call('ZSCORE', set, position) then
      local record = record_of(group, position) or refuse_old_record()
      local full_name = format('%s-%d-', record.entry, record.failed)
      if string.sub(full_name, 1, #name + 1) == name .. '-' then
        chosen[#chosen + 1] = {position = position, record = record}
        is_chosen[position] = true
      end
    end
  end
  return chosen
end
