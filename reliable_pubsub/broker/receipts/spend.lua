-- Notes that outbox rows are finished, before they are deleted.
-- Arguments: receipts.
--#include lua/receipts
--#include lua/replicas
--#include lua/rights

check_rights()
local scored = {}
for i, receipt in ipairs(args.receipts) do scored[2 * i - 1], scored[2 * i] = SPENT, receipt end
call('ZADD', receipts, unpack(scored))
give_wait_a_write()
