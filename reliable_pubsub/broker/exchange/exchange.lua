-- A consumer's one call: settle its messages, renew its lease, admit what is due, and fetch more.
-- Arguments: group, consumer, and request, a Request.
-- Returns: the fields of a Reply as MessagePack, and the bodies of its messages.
--
-- The request lists all that the consumer still has leased, so a call is safe to repeat, and
-- makes good an earlier one whose reply was lost.
--
-- Redis builds a script's functions anew for each call. So what only some calls need is included
-- in the block that needs it.
--#include lua/rights
--#include lua/wake
--#include exchange/fetch
--#include exchange/settle
--#include releases/service
local group, consumer, request = group_keys(args.group), args.consumer, args.request
local standing = request.standing
local service = standing and service_keys(standing.service)
local FENCE_PATIENCE = 250
local reply = {}
args.keeps_results = request.result_ttl  -- For the timers that fall due: see lua/append.lua.

local function read_state()
  local cursor, paused_until, outages, failures, group_format =
    unpack(call('HMGET', group.state, 'cursor', 'paused_until', 'outages', 'failures', 'format'))
  if not cursor then
    cursor = create_group(group, request.start)
    reply.missed = cursor
  end
  return {
    cursor = tonumber(cursor), paused_until = tonumber(paused_until) or 0,
    outages = read_outages(outages), failures = failures, format = tonumber(group_format),
  }
end

-- Returns the lease of a consumer that Redis doesn't know.
local function join()
  note_history(group, request.history, request.history_ttl)
  call('HSET', group.consumers, consumer, request.settings)
  local is_first = call('HSET', group.state, 'wanted_at', now) == 1
  -- 0.1.0 noted no such time, so it may be what has made the group.
  if is_first and not reply.missed then call('HSET', group.state, 'left_0_1_at', now) end
  local joined = {call = request.number, is_first = is_first}
  return {format = GROUP_FORMAT, number = 0, messages = {}, joined = joined}
end

-- That Redis had forgotten the consumer is told in each reply, until one has arrived.
local function tell_of_joining(lease)
  local joined = lease.joined
  if not joined then return end
  if request.confirmed < joined.call then reply.unknown, reply.never_joined = true, joined.is_first end
  if request.confirmed >= joined.call or request.confirmed == 0 then lease.joined = nil end
end

-- Notes in the lease what its consumer `waits_for`, if anything.
local function keep_fence(state, lease)
  local is_clear = state.format == GROUP_FORMAT and not lease.waits_for
  if is_clear and math.abs(now - (lease.looked_at or 0)) < LOOK_INTERVAL then return end
  --#include old_formats/fence
  lease.waits_for, lease.looked_at = reason_to_wait(group, state), now
end

-- Tells the consumer of the deployment, if it has changed.
local function keep_deployment(lease)
  local version = call('HGET', service.state, 'version')
  local is_news = request.stopping or lease.release ~= standing.release or not version
  if is_news or lease.looked_at == now or standing.is_stalled and request.done[1] then
    --#include exchange/deployment
    keep_presence(service, group, consumer, request)
    version = nil
  end
  if standing.boundary then
    --#include exchange/deployment
    note_boundary(service, group, lease, standing.boundary)
    version = nil
  end
  lease.release, lease.lacks, lease.is_guest = standing.release, standing.lacks, standing.is_guest
  if (version or call('HGET', service.state, 'version')) ~= standing.version then
    --#include exchange/deployment
    reply.deployment = read_deployment(service, group)
  end
end

-- Returns why the consumer may start nothing, if that is so, and the ms until it should ask again.
local function hold_up(state, lease)
  if lease.waits_for then return lease.waits_for, FENCE_PATIENCE end
  if lease.lacks then return 'lacks ' .. table.concat(lease.lacks, ', ') end
  if state.paused_until > now then return HELD_BY_PAUSE, state.paused_until - now end
end

-- Returns the batch, and the ms until RATE_LIMIT lets more start if it now doesn't.
local function fetch_within_limit(state, lease, want)
  if request.rate_limit == 0 then
    local batch = new_batch(lease.messages, want)
    if want > 0 then fetch(batch, group, state, request) end
    return batch, 0
  end
  --#include exchange/rate
  lease.unstarted = lease.unstarted or {}
  local free, wait = free_places(group, consumer, request.rate_limit, request.rate_period)
  local limit = free - #lease.unstarted
  local batch = new_batch(lease.messages, math.min(want, limit))
  if batch.want > 0 then fetch(batch, group, state, request) end
  for _, position in ipairs(batch.positions) do table.insert(lease.unstarted, position) end
  return batch, batch.count >= limit and wait or 0
end

-- Returns whether messages that had been put aside are due again.
local function review_receivers(state)
  if not next(state.outages) then return false end
  --#include lua/retries
  local has_resumed
  reply.down, reply.needs, has_resumed = review_outages(group, state.outages, request)
  -- The next in line may lack the same, so all are woken.
  for _, failure in ipairs(request.failed) do
    if failure.needs[1] then
      call_consumers(group.name)
      break
    end
  end
  return has_resumed
end

-- Tells whether the lead could be finishing messages.
local function has_lead_work(state, has_work)
  --#include exchange/rate
  if state.paused_until > now then return false end
  if request.rate_limit > 0 and free_places(group, consumer, request.rate_limit, request.rate_period) <= 0 then
    return false
  end
  return has_work or reply.down and reply.down[1] ~= nil
end

-- A consumer that knows of no work waits in line for a wake-up. The last to call is first, which
-- soon leaves a frozen one behind. One that has no free place comes after all that have.
local function wait_in_line(has_free_place)
  call('ZADD', group.idle, has_free_place and now or -1 / now, consumer)
  if not channel.has_idle_consumer then call('HSET', meta, 'waiting', '1') end
  channel.has_idle_consumer = true
end

-- Whoever leaves work behind wakes the next in line.
local function wake_a_peer()
  local line = first_in_line(group.name, consumer)
  if not line[1] then return end
  call('ZREM', group.idle, line[1])
  call_consumers(group.name .. ' ' .. table.concat(line, ' '))
end

local function renew_lease(lease, batch)
  local is_empty = not next(lease.messages)
  if request.leaving and is_empty then return forget_consumer(group, consumer) end
  lease.number, lease.alone = request.number, request.alone
  lease.follows = not is_empty and (batch.follows or lease.follows) or nil
  call('HSET', group.leased_by, consumer, cmsgpack.pack(lease))
  call('ZADD', group.leases, now + request.lease, consumer)
end

local lease = lease_of(group, consumer)
if lease and request.number <= lease.number then
  return redis.error_reply('STALE a later call of this consumer has overtaken this one')
end
check_rights()
if standing and standing.is_guest and call('EXISTS', group.state) == 0 then
  return {cmsgpack.pack({is_vacated = true, now = now, added = channel.added}), {}}
end

-- Join.
local state = read_state()
lease = lease or join()
tell_of_joining(lease)
keep_fence(state, lease)
keep_time()
if channel.next_due and not request.joining and not lease.waits_for then
  --#include schedule/due
  if is_any_due() then admit_due() end
end

-- Settle.
if next(request.outages) then
  --#include lua/retries
  note_outages(group, state.outages, request.outages)
end
local freed_places = false
if lease.unstarted then
  --#include exchange/rate
  freed_places = note_starts(group, lease, request)
end
if request.result_ttl then
  --#include results/keeping
  keep_results(group, lease.messages, request)
end
local settled = settle(group, state, lease, request)
reply.lost = settled.lost
if request.failed[1] then
  --#include exchange/failures
  reply.recorded = recorded_failures(group, request.failed, settled.in_step)
end
for _, event in ipairs(request.unlisted) do
  if call('HSET', group.state, 'skips ' .. event, 1) == 1 then
    reply.new_events = reply.new_events or {}
    table.insert(reply.new_events, event)
  end
end
if standing and lease.waits_for ~= HELD_BY_NEWER_FORMAT then keep_deployment(lease) end

-- Fetch. Out of step, that could hand out a position that the request names, as after a replay or
-- a loss of data. If the reply were lost, the resend would then settle it unrun.
local held, held_for = hold_up(state, lease)
-- Whether messages that the group has read before may be waiting to run.
state.has_waiting = next(state.outages) or request.takes[1] or call('EXISTS', group.ready, group.retry) > 0
local may_fetch = settled.in_step and not held and not reply.deployment
local batch, limited_for = fetch_within_limit(state, lease, may_fetch and request.want or 0)
local has_resumed = review_receivers(state)
if standing and standing.predecessors then
  --#include exchange/deployment
  reply.behind = behind_other_groups(batch, standing.predecessors)
end

-- Arrange who works next.
local has_work = state.cursor < channel.added or has_resumed or state.has_waiting and call('EXISTS', group.ready) == 1
local retry_at = state.has_waiting and lowest(group.retry)
local leaves_retries = retry_at and (settled.made_work or retry_at <= now and request.want > 0)
local peers_may_start = state.paused_until <= now and limited_for == 0 and not lease.waits_for
if has_work or held or request.stopping then
  call('ZREM', group.idle, consumer)
else
  wait_in_line(request.free > batch.count)
end
if peers_may_start and (has_work or leaves_retries) then wake_a_peer() end
if freed_places then call_consumers(group.name) end
if lease.lacks and not reply.deployment then
  --#include exchange/deployment
  watch_lead(service, group, lease, standing, not lease.waits_for and has_lead_work(state, has_work))
end
if request.result_ttl then
  --#include results/keeping
  note_fetch(lease, batch.positions)
end
renew_lease(lease, batch)
if standing and standing.may_vacate and not reply.deployment then
  --#include exchange/deployment
  reply.is_vacated = vacate(service, group)
end

local next_time = math.min(retry_at or math.huge, channel.next_due or math.huge)
if held then
  reply.held, reply.retry_in = held, held_for
elseif next_time < math.huge then
  reply.retry_in = math.max(next_time - now, 0)
end
reply.columns, reply.follows, reply.vanished = columns_of(batch), batch.follows, batch.vanished
reply.available, reply.limited_for = has_work and not held, limited_for
reply.peer_expired = (lowest(group.leases) or now) < now
reply.now, reply.added, reply.dedup_ttl = now, channel.added, channel.dedup_ttl
reply.roster_version = channel.roster_version or ''
return {cmsgpack.pack(reply), batch.bodies}
