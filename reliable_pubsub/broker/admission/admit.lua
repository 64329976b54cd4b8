-- Appends messages to the stream in order, skipping known ids, until the backlog is full.
-- It is for messages with no delay and no ordering key. Arguments and reply: see steps.lua.
--#include admission/steps

local plan = sort_out(args.messages)
check_rights_for(plan)
carry_out(plan)
return reply_for(plan)
