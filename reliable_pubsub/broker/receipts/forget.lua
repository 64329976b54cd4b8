-- Lets the receipts of deleted outbox rows expire, and the ids that were generated for them.
-- Arguments: receipts, generated_names; ttl, the ms until then.
--#include lua/ids
--#include lua/receipts
--#include lua/rights

local function lower_scores(set, members, score)
  local scored, score_text = {}, format('%d', score)
  for i, member in ipairs(members) do scored[2 * i - 1], scored[2 * i] = score_text, member end
  if scored[1] then redis.call('ZADD', set, 'XX', 'LT', unpack(scored)) end
end

check_rights()
lower_scores(receipts, args.receipts, -(now + args.ttl))
lower_scores(ids, args.generated_names, now + args.ttl)
