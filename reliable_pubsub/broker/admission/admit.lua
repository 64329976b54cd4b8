-- Appends messages to the stream in order, skipping known ids, until the backlog is full.
-- Arguments: those of storing.lua; and sent_at, the sender's clock in ms, if any message has a
--   delay.
-- Returns an Admission or, if all messages were new, just its roster_version.
--#include admission/storing

local first_details = args.messages[1].details
local may_follow_timers = channel.next_due and first_details and first_details.key

if not (args.sent_at or may_follow_timers) and is_plainly_new(args.messages) then
  check_rights_to_store(args.messages)
  store(args.messages, args.messages)
  return channel.roster_version or ''
end

-- Lua builds a function when it reaches it, so the common case above doesn't pay for these.
--#include admission/sorting
--#include schedule/due
--#include schedule/postpone

-- What is due goes before later messages of its key, even while no consumer calls.
if may_follow_timers and is_any_due() then admit_due() end

local plan = sort_out(args.messages)
check_rights_for(plan)
if args.sent_at then plan.prompt = postpone(plan.new, args.sent_at) end
carry_out(plan)
return reply_for(plan)
