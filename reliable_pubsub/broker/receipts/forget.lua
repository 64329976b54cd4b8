-- Lets the receipts of deleted outbox rows expire.
-- Arguments: receipts; ttl, the ms until then.
--#include receipts/keys

local scored, score = {}, format('%d', -(now + args.ttl))
for i, receipt in ipairs(args.receipts) do scored[2 * i - 1], scored[2 * i] = score, receipt end
redis.call('ZADD', receipts, 'XX', 'LT', unpack(scored))
