-- Shows that a sweeper lives. It is a script so that it runs when Redis is out of memory.
-- KEYS: the sweeper's key. Arguments: ttl.
--#include lua/calls
call('SET', KEYS[1], '', 'PX', args.ttl)
