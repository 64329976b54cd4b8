-- Sets processed keys. It is a script so that it runs when Redis is out of memory.
-- KEYS: the keys. Arguments: ttl.
--#include lua/calls
local ttl = format('%d', args.ttl)
for _, key in ipairs(KEYS) do redis.call('SET', key, OWN_PROCESSED_KEY, 'PX', ttl) end
