-- Stores a service's register, and hands receivers over to other groups.
-- Arguments: service; version, of the deployment that the caller has revised; register; moves, the
--   new group by a duty's number; and start, the channel's START.
-- Returns 1, or 0 if the deployment has changed meanwhile.
--#include lua/rights
--#include releases/service
local service = service_keys(args.service)

-- The position is the further of the two cursors, so neither group has read a message beyond it.
local function hand_over(duty, group)
  if call('EXISTS', group.state) == 0 then
    create_group(group, args.start)
    call('HSET', group.state, 'wanted_at', now)
  end
  local last = duty.stints[#duty.stints]
  local position = math.max(first_unread(group_keys(last.group)) - 1, first_unread(group) - 1, last.after)
  last['until'] = position
  table.insert(duty.stints, {group = group.name, after = position})
end

if call('HGET', service.state, 'version') ~= args.version then return 0 end
check_rights()
for _, duty in ipairs(args.register.duties) do
  if args.moves[duty.number] then hand_over(duty, group_keys(args.moves[duty.number])) end
end
call('HSET', service.state, 'register', cmsgpack.pack(args.register))
change_deployment(service)
return 1
