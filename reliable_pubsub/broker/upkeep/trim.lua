-- Removes a batch of expired ids, receipts and notes of endings, and of entries that no group needs in the stream.
-- Arguments: own_group, the caller's, or nil; its history and history_ttl; and is_short_of_memory,
--   to keep no history.
-- Returns 1 if there may be more to remove.
--#include upkeep/expiry
--#include lua/records
--#include lua/rights
--#include results/forgetting
local MOST_ENTRIES, MOST_MIB, MOST_COPIES, HISTORY_MIB = 10000, 8, 200, 64
local SWEEPER_PATIENCE = 600 * 1000

-- A message is known for as long as its id is remembered, or its entry kept. See lua/endings.lua.
local function forget_endings()
  local discarded, discarders, skips = base .. ':discarded', base .. ':discarders', base .. ':skips'
  if call('EXISTS', discarded, discarders, skips) == 0 then return false end
  local first, has_more = first_position(), false
  local oldest_entry = entry_at(first)
  local time = math.min(now - (channel.dedup_ttl or 0), oldest_entry and time_of(oldest_entry) or now)
  for key, first_needed in pairs({[discarded] = time, [discarders] = time, [skips] = first}) do
    local count = math.min(call('ZCOUNT', key, '-inf', first_needed - 1), MOST_IDS)
    if count > 0 then call('ZREMRANGEBYRANK', key, 0, count - 1) end
    has_more = has_more or count == MOST_IDS
  end
  return has_more
end

-- Counts the group's messages from `first` to `last` that are ready, parked or leased.
local function count_under_way(group, first, last)
  local count = call('ZCOUNT', group.ready, first, last) + call('ZCOUNT', group.parked, first, last)
  for position in pairs(group.leased) do
    if position >= first and position <= last then count = count + 1 end
  end
  return count
end

-- A group's live consumers speak for it. The caller does when there are none, or no word of theirs.
local function history_of(group)
  if group.name == args.own_group and call('EXISTS', group.leases) == 0 then
    note_history(group, args.history, args.history_ttl)
  end
  local entries, ttl = unpack(call('HMGET', group.state, 'history', 'history_ttl'))
  return entries or args.history, ttl or args.history_ttl
end

-- Returns the first position that some group wants to keep as its history.
local function first_of_history(all_groups, first, needed)
  local keep = needed
  for _, group in ipairs(all_groups) do
    local entries, ttl = history_of(group)
    local by_count = needed - entries - count_under_way(group, first, needed - 1)
    keep = math.min(keep, position_at(now - ttl + 1, math.max(first, by_count), needed))
  end
  -- Newest first: the bytes so far at each mark, and its position.
  local marks = call('ZRANGE', size_index, needed - 1, keep, 'BYSCORE', 'REV', 'LIMIT', 0, HISTORY_MIB + 2, 'WITHSCORES')
  for i = 1, #marks, 2 do
    if marks[1] - marks[i] >= HISTORY_MIB * MIB then return marks[i + 1] + 1 end
  end
  return keep
end

-- Copies unfinished messages out of the way: those that have failed, and others once that frees
-- more entries than it copies. Returns the first position that has to stay, at most `goal`.
local function move_stragglers(all_groups, first, keep, goal)
  local moving, most = {}, math.ceil(MOST_COPIES / #all_groups)
  for _, group in ipairs(all_groups) do
    local under_way = positions_among({group.ready, group.parked}, group.leased, first, keep - 1, most + 1)
    local failed = positions_among({group.retry_order, group.dead}, {}, first, goal - 1, most + 1)
    local is_worthwhile = under_way[1] and 2 * count_under_way(group, first, keep - 1) < keep - under_way[1]
    local may_move = is_worthwhile and reads_our_copies(group)
    goal = math.min(goal, under_way[may_move and most + 1 or 1] or goal, failed[most + 1] or goal)
    for _, position in ipairs(under_way) do moving[#moving + 1] = {group, position} end
    for _, position in ipairs(failed) do
      -- One that lacks a record is 0.1.0's, which has copied it already.
      if call('HGET', group.records, position) then moving[#moving + 1] = {group, position} end
    end
  end
  for _, straggler in ipairs(moving) do
    local group, position = unpack(straggler)
    if position < goal then copy_out(group, position, entry_at(position)) end
  end
  return goal
end

local function trim_entries()
  -- After a loss of data, the outbox's sweeper may know of groups that need these entries.
  if now < (tonumber(channel.awaits_sweeper_since) or 0) + SWEEPER_PATIENCE then return false end
  local all_groups, needed = {}, math.huge
  for i, name in ipairs(call('ZRANGE', groups, 0, -1)) do
    all_groups[i] = group_keys(name)
    all_groups[i].leased = all_leased(all_groups[i])
    needed = math.min(needed, first_unread(all_groups[i]))
  end
  if not all_groups[1] then return false end  -- Everything waits for the first group.
  local first = first_position()
  if needed <= first then return false end

  local keep = args.is_short_of_memory and needed or first_of_history(all_groups, first, needed)
  local size_limit = tonumber(call('ZRANGE', size_index, MOST_MIB, MOST_MIB, 'WITHSCORES')[2])
  local goal = math.min(keep, first + MOST_ENTRIES, size_limit or keep)
  if goal > first then goal = move_stragglers(all_groups, first, keep, goal) end
  if goal <= first then return false end
  call('XTRIM', stream, 'MINID', goal)
  call('ZREMRANGEBYSCORE', size_index, '-inf', goal - 1)
  return goal < keep
end

check_rights()
local more_ids, more_receipts, more_entries = forget_expired_ids(), forget_receipts(), trim_entries()
local more_positions = forget_positions()
return (forget_endings() or more_positions or more_ids or more_receipts or more_entries) and 1 or 0
