-- What a broadcast channel keeps, and how far a mark still holds. See __init__.py for the words.
--#include lua/stream
--#include upkeep/expiry
--#include broadcast/restarts
local MOST_TRIMMED, KEPT_MIB = 10000, 64

local function read_history()
  local era, trimmed, trimmed_stamp, most, ttl, is_awaited = unpack(
    call('HMGET', meta, 'era', 'trimmed', 'trimmed_stamp', 'history', 'history_ttl', 'listeners_wait'))
  return {
    era = tonumber(era),
    trimmed = tonumber(trimmed) or 0,  -- The position of the last entry that was removed.
    trimmed_stamp = tonumber(trimmed_stamp) or 0,
    most = tonumber(most),  -- This and `ttl` are as the last publisher had them.
    ttl = tonumber(ttl),
    is_awaited = is_awaited,  -- Some process has read to the end, and wants a wake-up.
  }
end

local history = read_history()

local function first_kept()
  return channel.added - call('XLEN', stream) + 1
end

-- Returns nil if that is not known.
local function stamp_at(position)
  if position == channel.added then return channel.last_stamp end
  if position == history.trimmed then return history.trimmed_stamp end
  local entry = entry_at(position)
  return entry and time_of(entry)
end

local function last_mark()
  return {history.era, channel.added, channel.last_stamp}
end

local function has_lost(mark)
  local era, position, stamp = unpack(mark)
  if era ~= history.era then return era > history.era end  -- A later era says so already.
  return position > channel.added or (stamp_at(position) or stamp) ~= stamp
end

local function begin_era(seen)
  local time = call('TIME')
  history.era = math.max(time[1] * 1000000 + time[2], (history.era or 0) + 1, (seen and seen[1] or 0) + 1)
  call('HSET', meta, 'era', history.era)
  note_server()
end

-- Begins an era if there is none, or if Redis lacks what the caller has `seen` in it.
local function check_era(seen)
  if not history.era or (seen and has_lost(seen)) then begin_era(seen) end
end

local function wake_listeners()
  if not history.is_awaited then return end
  history.is_awaited = false
  call('HDEL', meta, 'listeners_wait')
  -- Without this right, listeners find the messages within a second.
  if may_call('PUBLISH', base .. ':listeners', '') then call('PUBLISH', base .. ':listeners', '') end
end

local function first_to_keep(first)
  local keep = position_at(now - history.ttl + 1, math.max(first, channel.added - history.most + 1), channel.added + 1)
  -- The size index has at most one position for each MiB, named by the bytes so far.
  local oldest = call('ZRANGE', size_index, 0, 15, 'WITHSCORES')
  for i = 1, #oldest, 2 do
    if channel.bytes_added - oldest[i] >= KEPT_MIB * MIB then keep = math.max(keep, oldest[i + 1] + 1) end
  end
  return math.min(keep, first + MOST_TRIMMED)
end

-- Each call removes more than one call can add, so that nobody else has to.
local function tidy()
  forget_expired_ids()
  forget_receipts()
  -- A group is left from before the channel had BROADCAST, or is another service's. It loses nothing.
  if not history.most or call('EXISTS', groups) == 1 then return end
  local first = first_kept()
  local keep = first_to_keep(first)
  if keep <= first then return end
  history.trimmed, history.trimmed_stamp = keep - 1, stamp_at(keep - 1) or 0
  call('HSET', meta, 'trimmed', history.trimmed, 'trimmed_stamp', history.trimmed_stamp)
  call('XTRIM', stream, 'MINID', keep)
  call('ZREMRANGEBYSCORE', size_index, '-inf', keep - 1)
end
