--#include admission/steps
--#include schedule/due
--#include schedule/postpone

-- Returns the plan that it has carried out.
local function admit_with_schedule(messages)
  -- What is due goes before later messages of its key, even while no consumer calls.
  local details = messages[1].details
  if details and details.key and is_any_due() then admit_due() end

  local plan = sort_out(messages)
  check_rights_for(plan)
  if args.sent_at then plan.prompt = postpone(plan.new, args.sent_at) end
  carry_out(plan)
  return plan
end
