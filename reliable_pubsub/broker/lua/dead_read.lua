-- Reads one dead letter whole.
-- ARGV: group, position.
--#include channel
--#include group
local group = group_keys(ARGV[1])
return redis.call('ZSCORE', group.dead, ARGV[2]) and redis.call('HGETALL', group.record .. ARGV[2])
