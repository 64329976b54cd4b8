-- Removes a batch of expired ids, and of entries that no group needs from the stream.
-- ARGV: HISTORY, HISTORY_TTL in ms.
-- Returns 1 if there may be more to remove.
--#include channel
--#include group
local ids = base .. ':ids'
local MAX_IDS, MAX_ENTRIES, MAX_MARKS, MAX_COPIES = 2000, 10000, 8, 100
local HISTORY_BYTES = 64 * 1024 * 1024

local expired = math.min(redis.call('ZCOUNT', ids, '-inf', now), MAX_IDS)
if expired > 0 then redis.call('ZREMRANGEBYRANK', ids, 0, expired - 1) end

-- With no group, everything waits for the first.
local first, needed, all = first_position(), nil, {}
for i, name in ipairs(redis.call('ZRANGE', groups, 0, -1)) do
  all[i] = group_keys(name)
  needed = math.min(needed or math.huge, next_to_fetch(all[i]))
  for position, kind in pairs(all_held(all[i])) do
    if kind ~= COPIED and position < needed then needed = position end
  end
end
if not needed or needed <= first then return expired == MAX_IDS and 1 or 0 end

local keep = math.max(first, needed - ARGV[1])
local history = redis.call('ZRANGE', marks, needed - 1, keep, 'BYSCORE', 'REV', 'LIMIT', 0, 66, 'WITHSCORES')
for i = 1, #history, 2 do
  if history[1] - history[i] >= HISTORY_BYTES then
    keep = history[i + 1] + 1
    break
  end
end
keep = position_at(now - ARGV[2] + 1, keep, needed)

local mark = redis.call('ZRANGE', marks, MAX_MARKS, MAX_MARKS, 'WITHSCORES')[2]
local step = math.min(keep, first + MAX_ENTRIES, tonumber(mark) or keep)

-- Messages parked behind a failing key may wait long, so they move out of the way, once that
-- frees more entries than it copies.
for _, group in ipairs(all) do
  local worthwhile = 2 * redis.call('ZCOUNT', group.parked, first, keep - 1) < keep - first
  local stays = redis.call('ZRANGE', group.parked, first, step - 1, 'BYSCORE', 'LIMIT', worthwhile and MAX_COPIES or 0, 1)
  step = tonumber(stays[1]) or step
end
for _, group in ipairs(all) do
  for _, position in ipairs(redis.call('ZRANGE', group.parked, first, step - 1, 'BYSCORE')) do
    copy_out(group, position)
  end
end

if step > first then
  redis.call('XTRIM', stream, 'MINID', step)
  redis.call('ZREMRANGEBYSCORE', marks, '-inf', step - 1)
end
local trimming = step < keep and first_position() > first
return (trimming or expired == MAX_IDS) and 1 or 0
