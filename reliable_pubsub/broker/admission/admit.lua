-- Appends messages to the stream in order, skipping known ids, until the backlog is full.
-- It is for messages with no delay and no ordering key. Arguments: see storing.lua.
-- Returns an Admission or, if all messages were new, just its roster_version.
--#include admission/storing

if is_plainly_new(args.messages) then
  check_rights_to_store(args.messages)
  store(args.messages, args.messages)
  return channel.roster_version or ''
end

-- Lua builds a function when it reaches it, so the common case above doesn't pay for these.
--#include admission/sorting

local plan = sort_out(args.messages)
check_rights_for(plan)
carry_out(plan)
return reply_for(plan)
