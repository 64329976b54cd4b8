-- The steps that store new messages, which every way of admitting shares. Arguments:
--   messages       each with an `id`, a `ttl`, and perhaps the other fields of _Message. Their bodies are ARGV.
--   max_backlog, dedup_ttl
--   echo           a Pub/Sub channel on which to repeat new bodies, or nil
--   token          names the call, so that its resend is known, or nil
--   keyless        now and then, the name of a publisher that has no ORDERING_KEY
--   keeps_results  whether a message must be found by its id: see lua/append.lua
-- KEYS: after the channel's own, each message's processed key, if the script is to look there.
--#include lua/ids
--#include lua/append

for i = 1, #ARGV do args.messages[i].body = ARGV[i] end

-- Returns how many more messages MAX_BACKLOG allows, the slowest group, and the number of timers.
local function room_left()
  local slowest = redis.call('ZRANGE', groups, '0', '0', 'WITHSCORES')
  local backlog = slowest[1] and channel.added - slowest[2] or call('XLEN', stream)
  local scheduled = channel.next_due and call('ZCARD', base .. ':schedule') or 0
  return args.max_backlog - backlog - scheduled, slowest[1], scheduled
end

-- Tells whether there is nothing for sorting.lua to do: the call has one message, nothing
-- suggests that it has come before, and there is room for it.
local function is_plainly_new(messages)
  local message = messages[1]
  if messages[2] or args.token or args.keyless or KEYS[3] then return false end
  if message.has_receipt or message.is_conflict or message.is_processed then return false end
  if message.details and message.details.missing then return false end
  local may_be_numbered = string.find(message.id, '^%.', GENERATED_ID_LENGTH + 1)
  return not may_be_numbered and not redis.call('ZMSCORE', ids, message.name or message.id)[1] and room_left() > 0
end

-- Every publish() runs this, so it asks only for what the call needs.
local function check_rights_to_store(new)
  require_right('XADD', stream, '', '', '')
  require_right('HSET', meta, '', '')
  require_right('ZADD', ids, '', '')
  if args.echo and new[1] then require_right('PUBLISH', args.echo, '') end
  if channel.has_idle_consumer then require_right('HDEL', meta, '') end
  if channel.new_minute then
    require_right('LPUSH', base .. ':samples', '')
    require_right('LTRIM', base .. ':samples', '', '')
  end
end

local function remember_ids(messages)
  local scored = {}
  for i = 1, #messages do
    local message = messages[i]
    local name = message.name or message.id
    if message.takes_freed_id then call('ZADD', ids, 0, FREED .. name) end
    if not (message.details and message.details.late) then
      scored[#scored + 1] = score_for((message.due_at or now) + message.ttl, message.digest)
      scored[#scored + 1] = name
    end
  end
  if scored[1] then redis.call('ZADD', ids, unpack(scored)) end
end

-- Appends the `prompt` messages to the stream, and remembers the ids of those `to_remember`.
local function store(prompt, to_remember)
  local added_before = channel.added
  if prompt[1] then append(prompt, args.echo) end
  if prompt[1] and channel.has_idle_consumer then
    --#include lua/wake
    wake()
  end
  remember_ids(to_remember)
  if channel.dedup_ttl ~= args.dedup_ttl then call('HSET', meta, 'dedup_ttl', args.dedup_ttl) end
  keep_time(added_before)
end
