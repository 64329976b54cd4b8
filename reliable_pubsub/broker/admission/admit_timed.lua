-- As admit.lua, for messages that have a delay or an ordering key, and so concern the schedule.
-- One more argument: sent_at, the sender's clock in ms, if any message has a delay.
--#include admission/timed_steps

return reply_for(admit_with_schedule(args.messages))
