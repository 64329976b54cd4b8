-- Removes admitted entries from the old end of a backup list. It compares values, because
-- another instance may have removed some already; LREM would then search the whole list.
-- KEYS: the list. Arguments: is_pushed_left. ARGV: the entries.
--#include backup/lists
local list, is_admitted = KEYS[1], {}
for _, entry in ipairs(ARGV) do is_admitted[entry] = true end

local oldest, count = oldest_first(list, 0, #ARGV - 1, args.is_pushed_left), 0
while count < #oldest and is_admitted[oldest[count + 1]] do count = count + 1 end
if count == 0 then return end
if args.is_pushed_left then call('LTRIM', list, 0, -1 - count) else call('LTRIM', list, count, -1) end
