-- An operator names a message "<position>-<admitted at>-<failed at>", as far as that matters. A
-- position alone may by now be another message's, if Redis has lost data.
--#include lua/ids
--#include lua/records
--#include lua/rights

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

-- Gives `act` the named messages that are in the set, and returns how many. A resend of the call
-- finds them gone, so it gets the first answer.
local function act_on_chosen(group, set, act)
  check_rights()
  local earlier = count_of_call(args.token)
  if earlier then return earlier end
  local chosen = chosen_among(group, set, args.names)
  if chosen[1] then
    act(chosen)
    remember_call(args.token, now + LONGEST_CALL, #chosen)
  end
  return #chosen
end
