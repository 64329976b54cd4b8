-- A channel's keys, its time `now`, and the table `channel`, which mirrors the hash `meta`.
-- Whoever changes a field of that hash changes the table too.
--#include lua/calls
--#include lua/clock
local base, stream = KEYS[1], KEYS[2]
local meta, groups, size_index = base .. ':meta', base .. ':groups', base .. ':marks'

local function read_channel()
  local added, bytes, last_stamp, sampled_minute, waiting, dedup_ttl, clock, roster, next_due, unswept = unpack(
    redis.call('HMGET', meta, 'added', 'bytes', 'time', 'minute', 'waiting', 'dedup_ttl', 'clock', 'roster', 'due', 'unswept'))
  local now, clock_offset, new_clock = read_clock(clock, args.steady_time)
  local minute = math.floor(now / 60000)
  return now, {
    added = tonumber(added) or 0,  -- The position of the newest message.
    bytes_added = tonumber(bytes) or 0,
    last_stamp = tonumber(last_stamp) or 0,
    has_idle_consumer = waiting,
    dedup_ttl = tonumber(dedup_ttl),  -- As the last publisher had it.
    roster_version = roster,
    next_due = tonumber(next_due),  -- Of the first scheduled message.
    awaits_sweeper_since = unswept,  -- The first outbox row's time, and 0 once a sweeper has come.
    clock_offset = clock_offset,
    new_clock = new_clock,
    new_minute = minute ~= tonumber(sampled_minute) and minute,
  }
end

local now, channel = read_channel()

-- Saves the clock and, before their first change in each minute, the counters for the dashboard.
-- A script that has already added messages says how many there were before.
local function keep_time(added_before)
  if channel.new_clock then call('HSET', meta, 'clock', cmsgpack.pack(channel.new_clock)) end
  if not channel.new_minute then return end
  local finished = table.concat(call('ZRANGE', groups, 0, -1, 'WITHSCORES'), ' ')
  call('HSET', meta, 'minute', channel.new_minute)
  call('LPUSH', base .. ':samples', format('%d %d %s', channel.new_minute, added_before or channel.added, finished))
  call('LTRIM', base .. ':samples', 0, 60)
end
