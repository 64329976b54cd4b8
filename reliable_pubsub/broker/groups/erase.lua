--#include lua/group

-- For a group that has no unfinished message.
local function erase_group(group)
  call('UNLINK', group.state, group.leases, group.leased_by, group.consumers, group.idle, group.starts)
  call('UNLINK', group.state .. ':deployed', group.state .. ':releases')  -- 0.2.0 kept these.
  call('ZREM', groups, group.name)
  call('HSET', base .. ':removed', group.name, now)
  change_roster('-' .. group.name)
end
