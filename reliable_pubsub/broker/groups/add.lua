-- Registers a group.
-- Arguments: group; start, which is 'oldest' or 'new'; history, history_ttl.
-- Returns 1, or 0 if it was there already.
--#include lua/group
--#include lua/replicas
--#include lua/rights
local group = group_keys(args.group)

check_rights()
give_wait_a_write()
if call('EXISTS', group.state) == 1 then return 0 end
create_group(group, args.start)
note_history(group, args.history, args.history_ttl)
call('HSET', group.state, 'wanted_at', now)
return 1
