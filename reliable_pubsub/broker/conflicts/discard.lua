-- Deletes conflicts.
-- Arguments: names.
--#include lua/rights
--#include conflicts/keeping
check_rights()

for _, name in ipairs(args.names) do drop_conflict(name) end
local order = conflict_keys()
if call('ZCARD', order) == 0 then call('HDEL', meta, 'conflicts_dropped') end
