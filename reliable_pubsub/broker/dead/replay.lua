-- Hands dead letters back to their group, with fresh attempts. They keep their report, which
-- names the receivers that succeeded.
-- Arguments: group, is_ordered, names (see choice.lua), token.
-- Returns how many were still dead letters.
--#include lua/queues
--#include lua/wake
--#include dead/choice
local group = group_keys(args.group)

local function replay(letters)
  for _, letter in ipairs(letters) do
    local position, record = letter.position, letter.record
    call('ZREM', group.dead, position)
    record.attempts, record.fatal, record.replayed = nil, nil, now
    set_state(group, record, 'replayed')
    save_record(group, position, record)
    local entry = args.is_ordered and entry_of(group, position)
    reopen(group, position, entry and ordering_key_of(entry))
  end
  wake()
end

return act_on_chosen(group, group.dead, replay)
