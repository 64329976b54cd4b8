-- Pauses a group, or lets it go on.
-- Arguments: group; length, in ms, which is nil for no end and 0 to resume; by, who asks; call_id;
--   and seen, the version of the only pause that it may change, or nil for any.
-- Returns 'no group', 'another pause' (which stays), 'was paused' or 'was running'.
--#include lua/pauses
--#include lua/replicas
--#include lua/rights
local group = group_keys(args.group)

local function set_pause(before)
  call('HSET', group.state, 'paused_until', args.length and now + args.length or NEVER)
  if not before then
    call('HSET', group.state, 'paused_at', now, 'paused_by', args.by)
    call('HDEL', group.state, 'changed_at', 'changed_by')
  elseif before.by ~= args.by or before.changed_by then
    call('HSET', group.state, 'changed_at', now, 'changed_by', args.by)
  end
end

check_rights()
if call('EXISTS', group.state) == 0 then return 'no group' end
give_wait_a_write()
local last_call, last_answer, set_at = unpack(call('HMGET', group.state, 'pause_id', 'pause_answer', 'pause_set_at'))
if last_call == args.call_id then return last_answer end
local before = pause_of(group)
if before and args.seen and args.seen ~= before.version then return 'another pause' end

if args.length == 0 then call('HDEL', group.state, 'paused_until', 'paused_at', 'paused_by') else set_pause(before) end
local answer = before and 'was paused' or 'was running'
set_at = math.max(now, (tonumber(set_at) or 0) + 1)
call('HSET', group.state, 'pause_id', args.call_id, 'pause_answer', answer, 'pause_set_at', set_at)
call('HDEL', group.state, 'lost_pause')
change_roster(' ' .. args.call_id)  -- So that running processes know of it, should Redis forget.
call_consumers(group.name)
return answer
