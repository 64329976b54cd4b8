-- Removes admitted entries from the old end of a backup list. It compares values, because
-- another instance may have removed some already; LREM would then search the whole list.
-- KEYS: the list. ARGV: BACKUP_PUSH, then the entries.
local list, left = KEYS[1], ARGV[1] == 'left'
local admitted = {}
for i = 2, #ARGV do admitted[ARGV[i]] = true end

local most, count = #ARGV - 1, 0
local oldest = redis.call('LRANGE', list, left and -most or 0, left and -1 or most - 1)
while count < #oldest and admitted[oldest[left and #oldest - count or count + 1]] do
  count = count + 1
end
if count > 0 then redis.call('LTRIM', list, left and 0 or count, left and -1 - count or -1) end
