-- Removes a batch of what a group has not finished and, with the last batch, the group.
-- Between batches the group is whole, with fewer messages.
-- Arguments: group.
-- Returns: 1 when it is gone or else 0, and the messages removed; or nil if a consumer is alive.
--#include lua/records
--#include lua/retries
--#include lua/rights
--#include groups/erase
local group = group_keys(args.group)
local work_left, removed = 250, 0

local function drop(position)
  local record = record_of(group, position)
  unschedule_retry(group, position, record)
  drop_record(group, position, record)
  drop_old_record(group, position)
  work_left, removed = work_left - 1, removed + 1
end

-- From the back of each queue, so that no key is left without its head.
local function drop_parked()
  while work_left > 0 do
    local head, key = unpack(call('HRANDFIELD', group.heads, 1, 'WITHVALUES'))
    if not head then break end
    for _, position in ipairs(call('RPOP', group.queue .. key, work_left) or {}) do
      if call('ZREM', group.parked, position) == 1 then drop(position) end
    end
    if call('EXISTS', group.queue .. key) == 0 then
      call('HDEL', group.heads, head)
      call('SREM', group.blocked, key)
      work_left = work_left - 1  -- A queue is work too, though it had no parked message.
    end
  end
end

local function drop_from(set)
  if work_left <= 0 then return end
  local popped = call('ZPOPMIN', set, work_left)
  for i = 1, #popped, 2 do drop(popped[i]) end
end

local function remove_group()
  for position in pairs(all_leased(group)) do drop(position) end
  local unread = channel.added - (call('HGET', group.state, 'cursor') or channel.added)
  erase_group(group)
  return removed + unread
end

if call('ZCOUNT', group.leases, now, '+inf') > 0 then return false end
check_rights()
drop_parked()
for _, set in ipairs({group.ready, group.retry_order, group.dead}) do drop_from(set) end
if work_left > 0 then return {1, remove_group()} end
call('ZINCRBY', groups, removed, group.name)
return {0, removed}
