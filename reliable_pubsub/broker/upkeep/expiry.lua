-- Forgets a batch of the ids, and of the receipts, that have expired. Each tells if more may have.
--#include lua/ids
--#include receipts/keys
local MOST_IDS, RECEIPT_LIFE = 2000, 90 * 86400 * 1000

local function forget_expired_ids()
  local expired = math.min(call('ZCOUNT', ids, '-inf', now), MOST_IDS)
  if expired > 0 then call('ZREMRANGEBYRANK', ids, 0, expired - 1) end
  return expired == MOST_IDS
end

local function forget_receipts()
  local old = call('ZRANGE', receipts, -now, -1, 'BYSCORE', 'LIMIT', 0, MOST_IDS)
  -- If something else has deleted a row, its receipt goes only by its age.
  for _, receipt in ipairs(call('ZRANGE', receipts, 0, '+inf', 'BYSCORE', 'LIMIT', 0, 20)) do
    local written_at = string.match(receipt, '%d+')
    if written_at + RECEIPT_LIFE + (channel.dedup_ttl or 0) < now then old[#old + 1] = receipt end
  end
  if old[1] then call('ZREM', receipts, unpack(old)) end
  return #old >= MOST_IDS
end
