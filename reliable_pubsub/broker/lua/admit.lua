-- Appends messages to the stream in order, skipping known ids, until the backlog is full.
-- ARGV: MAX_BACKLOG, DEDUP_TTL, a Pub/Sub channel to repeat new bodies on or '', the call's
--       token or ''; then for each message: id, body, ms to remember it ('' if it has a
--       processed key), extras as MessagePack.
-- Returns: how many were accepted, the indexes of the duplicates among those, the slowest group.
--
-- A token names one call, so that its resend is known. If the ids are "<token>.<n>", the token
-- is remembered in their place. Tokens start with a byte that no id can hold.
--#include channel
local ids = base .. ':ids'
local FIRST, WIDTH, MIB, LONGEST_CALL = 5, 4, 1024 * 1024, 5000
local dedup_ttl, echo, token = ARGV[2], ARGV[3], ARGV[4]

local state = redis.call('HMGET', meta, 'added', 'bytes', 'time', 'minute', 'waiting', 'dedup_ttl')
local before, bytes = tonumber(state[1]) or 0, tonumber(state[2]) or 0
local time = math.max(now, tonumber(state[3]) or 0)  -- Searches by time need it never to go back.
local slowest = redis.call('ZRANGE', groups, 0, 0, 'WITHSCORES')
local room = ARGV[1] - (slowest[1] and before - slowest[2] or redis.call('XLEN', stream))
sample(before, state[4])

local names = {}
for i = FIRST, #ARGV, WIDTH do names[#names + 1] = ARGV[i] end
local expiries = redis.call('ZMSCORE', ids, unpack(names))

local known = {}
local function token_known(name)
  if known[name] == nil then known[name] = (tonumber(redis.call('ZSCORE', ids, name)) or 0) > now end
  return known[name]
end

local added, accepted, duplicates, remember = before, 0, {}, {}
local suffix = string.format('-%d', time)
local shared = names[1] == token .. '.0' and token ~= ''
local resent = token ~= '' and token_known('\255' .. token)
for index, id in ipairs(names) do
  local i = FIRST + (index - 1) * WIDTH
  local body, extras = ARGV[i + 1], ARGV[i + 3] ~= '' and cmsgpack.unpack(ARGV[i + 3]) or nil
  local name, parent = id, not shared and string.match(id, '^(%x+)%.%d+$')
  parent = parent and '\255' .. parent
  -- The stand-in for a missing content hash must not shut out the real message.
  if extras and extras[1] == 'missing' then name, parent = '\254' .. id, '\254' .. id end

  if resent or known[name] or ARGV[i + 2] == '' or (expiries[index] and tonumber(expiries[index]) > now)
      or (parent and token_known(parent)) then
    duplicates[#duplicates + 1] = index - 1
  elseif added - before >= room then
    break
  else
    added = added + 1
    local entry_id, size = string.format('%d', added) .. suffix, #id + #body + #ARGV[i + 3]
    if extras then
      redis.call('XADD', stream, entry_id, 'id', id, 'body', body, unpack(extras))
    else
      redis.call('XADD', stream, entry_id, 'id', id, 'body', body)
    end
    -- A mark at each MiB lets readers bound their bytes without reading the entries.
    if bytes % MIB + size >= MIB then redis.call('ZADD', marks, added, bytes + size) end
    bytes, known[name] = bytes + size, true
    remember[#remember + 1] = time + ARGV[i + 2]
    remember[#remember + 1] = name
    if echo ~= '' then redis.call('PUBLISH', echo, body) end
  end
  accepted = index
end

if added > before then
  if token ~= '' and accepted == #names then
    if shared then remember = {remember[1], '\255' .. token}
    else redis.call('ZADD', ids, time + LONGEST_CALL, '\255' .. token) end
  end
  redis.call('ZADD', ids, unpack(remember))
  redis.call('HSET', meta, 'added', added, 'bytes', bytes, 'time', time)
  if state[6] ~= dedup_ttl then redis.call('HSET', meta, 'dedup_ttl', dedup_ttl) end
  if state[5] then wake() end
end
-- This write also gives WAIT something to wait for after a resend.
if duplicates[1] then redis.call('HINCRBY', meta, 'duplicates', #duplicates) end
return {accepted, duplicates, slowest[1] or false}
