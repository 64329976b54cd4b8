-- Appends messages to the stream in order, skipping known ids, until the backlog is full.
-- ARGV: MAX_BACKLOG, DEDUP_TTL, a Pub/Sub channel to repeat new bodies on or '', the call's
--       token or ''; then for each message: id, body, ms to remember it ('' if it has a
--       processed key), extras as MessagePack.
-- Returns: nil if all are new and accepted; otherwise how many were accepted, the indexes of the
--          duplicates among those, and the slowest group.
--
-- A token names one call, so that its resend is known. If the ids are "<token>.<n>", the token
-- is remembered in their place. Names in `ids` that are not ids start with a byte that UTF-8 lacks.
--
-- Every publish() runs this, so numbers are formatted here: Redis's own way is slower.
--#include channel
local FIRST, WIDTH, MIB, LONGEST_CALL, TOKEN, STAND_IN = 5, 4, 1048576, 5000, '\255', '\254'
local call, format, ARGV = redis.call, string.format, ARGV
local ids, dedup_ttl, echo, token = base .. ':ids', ARGV[2], ARGV[3], ARGV[4]

local state = call('HMGET', meta, 'added', 'bytes', 'time', 'minute', 'waiting', 'dedup_ttl')
local before, bytes = (state[1] or 0) + 0, (state[2] or 0) + 0
local time = math.max(now, state[3] or 0)  -- Searches by time need it never to go back.
local slowest = call('ZRANGE', groups, '0', '0', 'WITHSCORES')
local room = ARGV[1] - (slowest[1] and before - slowest[2] or call('XLEN', stream))
sample(before, state[4])

local names = {ARGV[FIRST]}
for i = FIRST + WIDTH, #ARGV, WIDTH do names[#names + 1] = ARGV[i] end
local expiries = call('ZMSCORE', ids, unpack(names))

local known = {}  -- Names that this call has looked up or added.
local function is_known(name)
  if known[name] == nil then known[name] = (call('ZSCORE', ids, name) or 0) + 0 > now end
  return known[name]
end

local added, accepted, duplicates, remember = before, 0, {}, {false, false}
local stamp = format('%d', time)
local shared = token ~= '' and names[1] == token .. '.0'
local resent = token ~= '' and is_known(TOKEN .. token)
local last_ttl, expiry, position
for index = 1, #names do
  local i = FIRST + (index - 1) * WIDTH
  local id, body, ttl, packed = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
  local extras = packed ~= '' and cmsgpack.unpack(packed)
  -- The stand-in for a missing content hash must not shut out the real message.
  local stand_in = extras and extras[1] == 'missing' and STAND_IN .. id
  local batch = not shared and string.find(id, '.', 33, true) == 33 and string.sub(id, 1, 32)

  if resent or ttl == '' or known[id] or (expiries[index] or 0) + 0 > now
      or (stand_in and is_known(stand_in)) or (batch and is_known(TOKEN .. batch)) then
    duplicates[#duplicates + 1] = index - 1
  elseif added - before >= room then
    break
  else
    added = added + 1
    position = format('%d', added)
    if extras then
      call('XADD', stream, position .. '-' .. stamp, 'id', id, 'body', body, unpack(extras))
    else
      call('XADD', stream, position .. '-' .. stamp, 'id', id, 'body', body)
    end
    -- A mark at each MiB lets readers bound their bytes without reading the entries.
    local size = #id + #body + #packed
    if bytes % MIB + size >= MIB then call('ZADD', marks, position, bytes + size) end
    bytes = bytes + size
    if ttl ~= last_ttl then last_ttl, expiry = ttl, format('%d', time + ttl) end
    local slot = 2 * (added - before)
    remember[slot - 1], remember[slot], known[stand_in or id] = expiry, stand_in or id, true
    if echo ~= '' then call('PUBLISH', echo, body) end
  end
  accepted = index
end

if added > before then
  if token ~= '' and accepted == #names then
    if shared then remember = {expiry, TOKEN .. token}
    else call('ZADD', ids, time + LONGEST_CALL, TOKEN .. token) end
  end
  call('ZADD', ids, unpack(remember))
  call('HSET', meta, 'added', position, 'bytes', format('%d', bytes), 'time', stamp)
  if state[6] ~= dedup_ttl then call('HSET', meta, 'dedup_ttl', dedup_ttl) end
  if state[5] then wake() end
end
if added - before == #names then return false end
-- This write also gives WAIT something to wait for after a resend.
if duplicates[1] then call('HINCRBY', meta, 'duplicates', #duplicates) end
return {accepted, duplicates, slowest[1] or false}
