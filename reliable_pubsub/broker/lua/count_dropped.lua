-- Counts live messages that could be neither admitted nor held.
-- ARGV: how many.
redis.call('HINCRBY', KEYS[1] .. ':meta', 'dropped', ARGV[1])
