-- Deletes failed messages. The key of a retrying one goes on with its next.
-- Arguments: group; state, which is 'dead' or 'retrying'; names (see choice.lua); token; by, who asks.
-- Returns how many were still in that state.
--#include lua/endings
--#include lua/queues
--#include lua/retries
--#include lua/wake
--#include dead/choice
local group = group_keys(args.group)

-- They count as finished, so the dashboard's chart needs each minute's discards to take off.
local function count_in_chart(count)
  local this_minute, recent = math.floor(now / 60000), {}
  local packed = call('HGET', group.state, 'discards')
  for _, earlier in ipairs(packed and cmsgpack.unpack(packed) or {}) do
    local minute, its_count = unpack(earlier)
    if minute == this_minute then
      count = count + its_count
    elseif minute > this_minute - 60 then
      recent[#recent + 1] = earlier
    end
  end
  call('HSET', group.state, 'discards', cmsgpack.pack({{this_minute, count}, unpack(recent)}))
end

local function discard(messages)
  for _, message in ipairs(messages) do
    local position, record = message.position, message.record
    if args.state == 'dead' then
      call('ZREM', group.dead, position)
    else
      unschedule_retry(group, position, record)
      release_key(group, position)
    end
    drop_record(group, position, record)
    note_discard(group.name, record.id, record.scope)
  end
  note_discarder(args.by)
  keep_time()
  count_in_chart(#messages)
  call('ZINCRBY', groups, #messages, group.name)
  if args.state ~= 'dead' then wake() end
end

return act_on_chosen(group, args.state == 'dead' and group.dead or group.retry_order, discard)
