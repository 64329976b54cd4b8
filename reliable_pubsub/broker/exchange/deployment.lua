-- Keeps the facts of a service's Deployment, from what a consumer says in its Standing.
--#include groups/erase
--#include releases/service
local AWAITED_FOR = 60000  -- A consumer that died may be back within this time.

-- Lists the releases that have consumers. A consumer is alive until its `ends`.
local function review_presence(service)
  local stored, seen = call('HGETALL', service.consumers), {}
  local present = {serving = {}, bursting = {}, awaited = {}}
  for i = 1, #stored, 2 do
    local release, ends, is_burst = unpack(cmsgpack.unpack(stored[i + 1]))
    local kind = ends < now and 'awaited' or is_burst and 'bursting' or 'serving'
    if ends + (is_burst and 0 or AWAITED_FOR) < now then
      call('HDEL', service.consumers, stored[i])
    elseif not seen[kind .. release] then
      seen[kind .. release] = true
      table.insert(present[kind], release)
    end
  end
  for _, releases in pairs(present) do table.sort(releases) end
  local packed = cmsgpack.pack({present.serving, present.bursting, present.awaited})
  if packed ~= call('HGET', service.state, 'present') then
    call('HSET', service.state, 'present', packed)
    change_deployment(service)
  end
  return set_of(present.serving, present.bursting, present.awaited)
end

local function stalled_releases(group)
  return cmsgpack.unpack(call('HGET', group.state, 'stalled') or cmsgpack.pack({}))
end

local function save_stalled(service, group, releases)
  if releases[1] then
    call('HSET', group.state, 'stalled', cmsgpack.pack(releases))
  else
    call('HDEL', group.state, 'stalled')
  end
  change_deployment(service)
end

-- A release is no longer stalled once it has finished a message, or has no consumer.
local function keep_presence(service, group, consumer, request)
  local standing = request.standing
  if request.stopping and not standing.is_replaced then
    call('HDEL', service.consumers, consumer)
  else
    local ends = request.stopping and now - 1 or now + request.lease + LOOK_INTERVAL
    call('HSET', service.consumers, consumer, cmsgpack.pack({standing.release, ends, standing.is_burst}))
  end
  local is_present, stalled, still_stalled = review_presence(service), stalled_releases(group), {}
  for _, release in ipairs(stalled) do
    local has_recovered = release == standing.release and #request.done > #request.skipped
    if is_present[release] and not has_recovered then table.insert(still_stalled, release) end
  end
  if #still_stalled < #stalled then save_stalled(service, group, still_stalled) end
end

-- For a consumer that stands by. The lead is stalled if work waits and the group finishes none.
local function watch_lead(service, group, lease, standing, is_work_waiting)
  local finished, watch = call('ZSCORE', groups, group.name), lease.watch
  if not (is_work_waiting and watch and watch.finished == finished and watch.lead == standing.lead) then
    lease.watch = is_work_waiting and {finished = finished, lead = standing.lead, since = now} or nil
  elseif now - watch.since > standing.patience then
    local stalled = stalled_releases(group)
    table.insert(stalled, standing.lead)
    save_stalled(service, group, stalled)
    lease.watch = nil
  end
end

-- Notes that the group has finished all up to a position at which a receiver was handed over.
local function note_boundary(service, group, lease, boundary)
  if first_unread(group) <= boundary or tonumber(call('HGET', service.state, 'past ' .. group.name) or 0) >= boundary then
    return
  end
  if positions_among(unfinished_sets(group), lease.messages, 0, boundary, 1)[1] then return end
  for position, holder in pairs(all_leased(group)) do
    if position <= boundary and holder ~= args.consumer then return end
  end
  call('HSET', service.state, 'past ' .. group.name, boundary)
  change_deployment(service)
end

-- Returns the fields of a Deployment.
local function read_deployment(service, group)
  local version, register, present = unpack(call('HMGET', service.state, 'version', 'register', 'present'))
  local deployment = {version = version, stalled = stalled_releases(group), groups = {}}
  deployment.register = register and cmsgpack.unpack(register) or nil
  deployment.serving, deployment.bursting, deployment.awaited = unpack(cmsgpack.unpack(present))
  for _, name in ipairs(call('ZRANGE', groups, 0, -1)) do
    if string.sub(name .. '.', 1, #service.name + 1) == service.name .. '.' then
      table.insert(deployment.groups, {name, tonumber(call('HGET', service.state, 'past ' .. name)) or 0})
    end
  end
  return deployment
end

-- Returns the indexes of the batch's messages whose key another group has yet to finish, up to the
-- position at which that group handed a receiver over.
local function behind_other_groups(batch, predecessors)
  local behind = {}
  for _, stint in ipairs(predecessors) do
    local other = group_keys(stint.group)
    local cursor = tonumber(call('HGET', other.state, 'cursor'))
    for n = 1, cursor and batch.count or 0 do
      local head = tonumber(call('LINDEX', other.queue .. ((batch.details[n] or {}).key or ''), 0))
      local is_unfinished = math.min(cursor + 1, head or math.huge) <= stint['until']
      if is_unfinished and batch.positions[n] > stint['until'] then table.insert(behind, n - 1) end
    end
  end
  return behind
end

-- Removes a group that all its receivers have left, if it has nothing more. Returns whether it did.
local function vacate(service, group)
  if first_unread(group) <= channel.added or call('EXISTS', unpack(unfinished_sets(group))) > 0 then return false end
  for consumer, lease in pairs(leases_of(group)) do
    if next(lease.messages) or not lease.is_guest and is_alive(group, consumer) then return false end
  end
  erase_group(group)
  call('HDEL', service.state, 'past ' .. group.name)
  change_deployment(service)
  return true
end
