-- Forgets ids sooner than planned.
-- ARGV: ms from now, then the ids.
--#include channel
for i = 2, #ARGV do
  redis.call('ZADD', base .. ':ids', 'XX', 'LT', now + ARGV[1], ARGV[i])
end
