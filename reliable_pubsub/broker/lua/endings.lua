-- Notes of the messages that ended without being handled. Those that were handled leave none, which
-- keeps the usual way free of writes. A note stays for as long as its message may be known.
--
-- `discarded` has "<group> <message's name>", by time. A cancelled timer's has no group.
-- `discarders` has "<time> <who>", by time.
-- `skips` has "<group> <time> <'skipped' or 'rewound'> <position> <position> …", by a position that
--   none of those exceeds.
--#include lua/channel

local function note_skips(group_name, kind, positions, highest)
  call('ZADD', base .. ':skips', highest, format('%s %d %s %s ', group_name, now, kind, table.concat(positions, ' ')))
end

local function discard_mark(group_name, id, scope)
  return group_name .. ' ' .. id .. (scope and scope ~= '' and '\0' .. scope or '')
end

local function note_discard(group_name, id, scope)
  call('ZADD', base .. ':discarded', now, discard_mark(group_name, id, scope))
end

local function note_discarder(who)
  call('ZADD', base .. ':discarders', now, format('%d ', now) .. who)
end

local function forget_discard(group_name, id, scope)
  call('ZREM', base .. ':discarded', discard_mark(group_name, id, scope))
end
