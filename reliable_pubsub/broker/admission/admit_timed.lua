-- As admit.lua, for messages that have a delay or an ordering key, and so concern the schedule.
-- One more argument: sent_at, the sender's clock in ms, if any message has a delay.
--#include admission/sorting
--#include schedule/due
--#include schedule/postpone

-- What is due goes before later messages of its key, even while no consumer calls.
local details = args.messages[1].details
if details and details.key and is_any_due() then admit_due() end

local plan = sort_out(args.messages)
check_rights_for(plan)
if args.sent_at then plan.prompt = postpone(plan.new, args.sent_at) end
carry_out(plan)
return reply_for(plan)
