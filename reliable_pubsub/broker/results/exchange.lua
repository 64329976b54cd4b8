-- Runs the exchange on a channel that keeps results. It stores those of the messages that the call
-- settles, so a result can't disagree with its message.
-- Arguments and reply: the exchange's.
--#include lua/group
local own_group, own_request = group_keys(args.group), args.request
local positions, result_ttl = base .. ':positions', format('%d', own_request.result_ttl)

local function keep_successes(leased)
  local finished_ids = {}
  for _, success in ipairs(own_request.results) do
    local position, id, result = unpack(success)
    if leased[position] then
      redis.call('SET', base .. ':result:' .. id, result, 'PX', result_ttl)
      finished_ids[#finished_ids + 1] = id
    end
  end
  if finished_ids[1] then call('HDEL', positions, unpack(finished_ids)) end
end

local function keep_failures(leased)
  for _, failure in ipairs(own_request.failed) do
    if failure.tries and leased[failure.position] then
      local record = cmsgpack.unpack(call('HGET', own_group.records, failure.position))
      record.tries = failure.tries
      call('HSET', own_group.records, failure.position, cmsgpack.pack(record))
      if failure.result then call('SET', base .. ':result:' .. record.id, failure.result, 'PX', result_ttl) end
    end
  end
end

-- Notes since when the consumer has had each of its messages, by Redis's own clock.
local function note_fetch_times()
  local lease = lease_of(own_group, args.consumer)
  if not lease or not (lease.since or next(lease.messages)) then return end
  local before, since = lease.since or {}, {}
  for position in pairs(lease.messages) do since[position] = before[position] or now - channel.clock_offset end
  lease.since = next(since) and since or nil
  call('HSET', own_group.leased_by, args.consumer, cmsgpack.pack(lease))
end

local lease_before = lease_of(own_group, args.consumer)
args.keeps_results = true  -- For the timers that fall due: see lua/append.lua.

local own_reply = (function()
--#wrapped
end)()

if own_reply.err then return own_reply end
if lease_before then
  keep_successes(lease_before.messages)
  keep_failures(lease_before.messages)
end
note_fetch_times()
return own_reply
