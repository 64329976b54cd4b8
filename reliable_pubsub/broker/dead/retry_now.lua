-- Makes retrying messages ready, even those that wait for a receiver that is down.
-- Arguments: group, names (see choice.lua), token.
-- Returns how many were still waiting for an attempt.
--#include lua/queues
--#include lua/retries
--#include lua/wake
--#include dead/choice
local group = group_keys(args.group)

local function bring_forward(messages)
  for _, message in ipairs(messages) do
    local position, record = message.position, message.record
    unschedule_retry(group, position, record)
    record.forced = true
    set_state(group, record, 'replayed')
    save_record(group, position, record)
    make_ready(group, position)
  end
  wake()
end

return act_on_chosen(group, group.retry_order, bring_forward)
