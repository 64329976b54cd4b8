-- Reads a page of a broadcast channel. It also admits the timers that are due, and trims.
-- Arguments: seen, the caller's mark, or nil; where to begin, which is `after` a mark, `since` a
--   time on the channel's clock, or else at the end; and last, a position to stop at, or nil.
-- Returns: the time; when the next timer is due, or nil; the mark of the stream's end; the mark
--   before the page, or nil if messages after it are gone; and the entries.
--#include lua/replicas
--#include lua/rights
--#include broadcast/history
--#include schedule/due
local PAGE = 1000

local function start_after(mark)
  local era, position, stamp = unpack(mark)
  return era == history.era and position <= channel.added and stamp_at(position) == stamp and mark
end

local function start_since(time)
  local position = position_at(time, first_kept(), channel.added + 1) - 1
  local stamp = stamp_at(position)
  return stamp and stamp < time and {history.era, position, stamp}
end

-- Returns nil if any is gone. Pages end at round positions, so that listeners come to share them.
local function entries_after(position)
  local last = math.min(channel.added, args.last or math.huge, position - position % PAGE + PAGE)
  if last <= position then return {} end
  last = within_budget(position + 1, last)
  local entries = call('XRANGE', stream, position + 1, last)
  return #entries == last - position and entries
end

check_rights()
give_wait_a_write()
check_era(args.seen)
if note_server() then begin_era(args.seen) end  -- Only reads make cursors, so publishers needn't ask.
if is_any_due() then
  admit_due()
  wake_listeners()
end

local start = last_mark()
if args.after then start = start_after(args.after) elseif args.since then start = start_since(args.since) end
local entries = start and entries_after(start[2])
if args.after and not history.is_awaited then call('HSET', meta, 'listeners_wait', 1) end
tidy()
keep_time()
return {now, channel.next_due or false, last_mark(), entries and start or false, entries or {}}
