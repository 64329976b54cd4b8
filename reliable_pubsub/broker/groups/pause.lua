-- Pauses a group, or lets it go on.
-- Arguments: group; length, in ms, which is nil for no end and 0 to resume; by, who asks; call_id;
--   and seen, the version of the only pause that it may change, or nil for any.
-- Returns 'no group', 'another pause' (which stays), 'was paused' or 'was running'.
--#include lua/group
--#include lua/replicas
--#include lua/rights
--#include lua/wake
local group = group_keys(args.group)

check_rights()
if call('EXISTS', group.state) == 0 then return 'no group' end
give_wait_a_write()
local paused_until, paused_at, pause_id = unpack(call('HMGET', group.state, 'paused_until', 'paused_at', 'pause_id'))
local was_paused, is_resent = (tonumber(paused_until) or 0) > now, pause_id == args.call_id
local is_unseen = args.seen and args.seen ~= pause_version(paused_at, pause_id)
if was_paused and is_unseen and not is_resent then return 'another pause' end

if args.length == 0 then
  call('HDEL', group.state, 'paused_until', 'paused_at', 'paused_by', 'pause_id')
else
  local ends = args.length and now + args.length or NEVER
  call('HSET', group.state, 'paused_until', ends, 'paused_by', args.by, 'pause_id', args.call_id)
  if not was_paused then call('HSET', group.state, 'paused_at', now) end
end
call_consumers(group.name)
return was_paused and 'was paused' or 'was running'
