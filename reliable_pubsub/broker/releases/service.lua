-- A service's keys on a channel. The hash `state` has its Deployment: see __init__.py.
--#include lua/group
--#include lua/wake

local function service_keys(name)
  local key = base .. ':service:' .. name
  return {name = name, state = key, consumers = key .. ':consumers'}
end

-- No consumer fetches again before it has read the new version.
local function change_deployment(service)
  call('HSET', service.state, 'version', format('%d.%d', now, call('HINCRBY', service.state, 'changes', 1)))
  call_consumers('')
end
