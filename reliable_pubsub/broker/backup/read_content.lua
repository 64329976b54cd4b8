-- Reads a content hash. A key of another type counts as missing, so that it can't block the list.
-- KEYS: the hash.
return redis.call('TYPE', KEYS[1]).ok == 'hash' and redis.call('HGETALL', KEYS[1]) or {}
