-- Reads a page of a group's failed messages, without their bodies and tracebacks.
-- Arguments: group; state, which is 'dead' or 'retrying'; count; and either first_rank, or after,
--   the position to go on from.
-- Returns for each: an entry, and its record.
--#include lua/records
local group = group_keys(args.group)
local set = args.state == 'dead' and group.dead or group.retry_order

local positions
if args.after then
  positions = call('ZRANGE', set, args.after + 1, '+inf', 'BYSCORE', 'LIMIT', 0, args.count)
else
  positions = call('ZRANGE', set, args.first_rank, args.first_rank + args.count - 1)
end
if not positions[1] then return {} end

local dues, page = call('ZMSCORE', group.retry, unpack(positions)), {}
for i, record in ipairs(records_of(group, positions)) do
  if not record then refuse_old_record() end
  record.due = tonumber(dues[i])  -- None while it waits for a receiver that is down.
  page[i] = {entry_without_body(record.entry, record.id, record.scope), cmsgpack.pack(with_report(group, record))}
end
return page
