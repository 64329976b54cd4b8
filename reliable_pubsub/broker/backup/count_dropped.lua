-- Counts live messages that could be neither admitted nor kept in memory.
-- Arguments: count; lately, the ms after which earlier drops are no longer the same trouble.
--#include lua/rights
check_rights()

local dropped_at, dropped_lately = unpack(call('HMGET', meta, 'dropped_at', 'dropped_lately'))
if not dropped_at or now - dropped_at > args.lately then dropped_lately = 0 end
call('HINCRBY', meta, 'dropped', args.count)
call('HSET', meta, 'dropped_at', now, 'dropped_lately', dropped_lately + args.count)
