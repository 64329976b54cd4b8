-- RATE_LIMIT. A message takes a place when it is handed out, and keeps it until one period after
-- its consumer has said that it started. So no delay in a consumer can crowd starts together.
--#include lua/group

-- The members of `starts` are the total before each count, so that a period's sum takes one look.
local function count_starts(group, count)
  if count == 0 then return end
  local total_before = call('HINCRBY', group.state, 'started', count) - count
  call('ZADD', group.starts, now, format('%015d', total_before))
end

-- Counts the lease's messages that have started, and leaves the others in `lease.unstarted`.
-- Returns whether any has given its place back.
local function note_starts(group, lease, request)
  local has_started = set_of(request.done, request.kept)
  for _, failure in ipairs(request.failed) do has_started[failure.position] = failure.started end
  for _, position in ipairs(request.skipped) do has_started[position] = false end

  local still_waits, unstarted, started = set_of(request.unstarted), {}, 0
  for _, position in ipairs(lease.unstarted) do
    if still_waits[position] then
      unstarted[#unstarted + 1] = position
    elseif has_started[position] or request.leaving then
      started = started + 1
    end
  end
  count_starts(group, started)
  local given_back = #lease.unstarted - #unstarted - started
  lease.unstarted = unstarted
  return given_back > 0
end

-- Returns how many places are free, apart from this consumer's own, and the ms until one more is.
local function free_places(group, consumer, limit, period)
  local expired = math.min(call('ZCOUNT', group.starts, '-inf', now - period), 500)
  if expired > 0 then call('ZREMRANGEBYRANK', group.starts, 0, expired - 1) end
  local total_before, first_start =
    unpack(call('ZRANGE', group.starts, now - period + 1, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES'))
  local taken = total_before and call('HGET', group.state, 'started') - total_before or 0
  for other, lease in pairs(leases_of(group)) do
    if other ~= consumer and lease.unstarted then taken = taken + #lease.unstarted end
  end
  return limit - taken, (first_start or now) + period - now
end
