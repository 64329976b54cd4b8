-- Frees the messages of one consumer that has died.
-- Arguments: group, or nil for any; consumer, or nil for one whose lease has run out.
-- Returns how many, or nil if there is no such consumer.
--#include lua/queues
--#include exchange/rate
--#include lua/records
--#include lua/rights
--#include lua/wake

-- A message that ran alone caused this crash, and also the earlier ones that made it run alone.
local function charge_attempts(record)
  local crashes = 1 + math.min(record.crashes or 0, 2)
  record.attempts = (record.attempts or 0) + crashes
  record.fatal = (record.fatal or 0) + crashes
  record.crashes, record.crashed_alone = nil, true
end

local function free_messages(group, lease)
  local positions = {}
  for position in pairs(lease.messages) do positions[#positions + 1] = position end
  for i, stored in ipairs(records_of(group, positions)) do
    local position, record = positions[i], stored or {}
    if not lease.alone then
      record.crashes = (record.crashes or 0) + 1
      save_record(group, position, record)
    elseif position == lease.alone then
      charge_attempts(record)
      save_record(group, position, record)
    end
    put_back(group, position, lease.messages[position])
  end
  count_starts(group, #(lease.unstarted or {}))
  return #positions
end

-- A lease in another format is left to its own release, or to the conversion.
local function find_dead(group)
  local consumers = {args.consumer}
  if not args.consumer then consumers = call('ZRANGE', group.leases, '-inf', now - 1, 'BYSCORE') end
  for _, consumer in ipairs(consumers) do
    local lease = lease_of(group, consumer)
    if lease and lease.format == GROUP_FORMAT then return consumer, lease end
  end
end

check_rights()
for _, name in ipairs(args.group and {args.group} or call('ZRANGE', groups, 0, -1)) do
  local group = group_keys(name)
  local consumer, lease = find_dead(group)
  if consumer then
    local count = free_messages(group, lease)
    forget_consumer(group, consumer)
    wake()
    return count
  end
end
return false
