-- Tells a sweeper how far the groups have got, and leaves a new checkpoint.
-- Arguments: sweeper, its name; checkpoint, its last one, or nil; groups, those that it remembers;
--   pauses, those that it remembers; with_progress; is_broadcast; and either the receipts of some
--   rows, or their positions.
-- Returns a Survey as MessagePack, or nil if Redis lacks the checkpoint.
--#include lua/pauses
--#include receipts/keys
--#include lua/rights
local MOST_CHECKPOINTS, MOST_UNFINISHED = 1000, 5000
local survey = {registered = {}, groups = {}, positions = args.positions or {}, finished = {}}

local function restore_groups()
  for _, name in ipairs(args.groups) do
    if not call('ZSCORE', groups, name) and not call('HGET', base .. ':removed', name) then
      table.insert(survey.registered, {name, create_group(group_keys(name), 'oldest')})
    end
  end
end

local function restore_pauses()
  for _, known in ipairs(args.pauses) do
    local group, pause = group_keys(known[1]), known[2]
    if is_lost(group, pause) then restore_pause(group, pause) end
  end
  survey.pauses = pauses_of_operators()
end

local function leave_checkpoint()
  local last_time = args.checkpoint and select(2, split_checkpoint(args.checkpoint)) or 0
  local time = math.max(now, last_time + 1, (tonumber(call('ZSCORE', checkpoints, args.sweeper)) or 0) + 1)
  if call('ZADD', checkpoints, time, args.sweeper) == 1 then
    call('ZREMRANGEBYRANK', checkpoints, 0, -MOST_CHECKPOINTS - 1)
  end
  if channel.awaits_sweeper_since ~= '0' then call('HSET', meta, 'unswept', 0) end
  survey.checkpoint = format('%s %d', args.sweeper, time)
end

local function look_up_receipts()
  if not (args.receipts and args.receipts[1]) then return end
  for i, score in ipairs(redis.call('ZMSCORE', receipts, unpack(args.receipts))) do
    survey.positions[i] = score and math.max(tonumber(score), SPENT) or MISSING_RECEIPT
  end
end

-- Returns the fields of a GroupProgress. Past a limit, it tells less than the group has done.
local function progress_of(group)
  local unfinished = positions_among(unfinished_sets(group), group.leased, 1, math.huge, MOST_UNFINISHED)
  local read_to = #unfinished == MOST_UNFINISHED and unfinished[MOST_UNFINISHED] or group.cursor
  return {read_to = read_to, unfinished = unfinished}
end

-- Unmarks, in `survey.finished`, the rows that this group has yet to finish.
local function hold_back_by(group)
  local indexes, texts = {}, {}
  for i, position in ipairs(survey.positions) do
    if position > group.cursor or group.leased[position] then survey.finished[i] = false end
    if survey.finished[i] and position ~= SPENT then
      indexes[#indexes + 1], texts[#texts + 1] = i, format('%d', position)
    end
  end
  if not texts[1] then return end
  for _, set in ipairs(unfinished_sets(group)) do
    for n, score in ipairs(call('EXISTS', set) == 1 and redis.call('ZMSCORE', set, unpack(texts)) or {}) do
      if score then survey.finished[indexes[n]] = false end
    end
  end
end

check_rights()
if args.checkpoint and not has_checkpoint(args.checkpoint) then return false end
restore_groups()
restore_pauses()
leave_checkpoint()
look_up_receipts()

local finished_counts = call('ZRANGE', groups, 0, -1, 'WITHSCORES')
survey.counts = table.concat(finished_counts, ' ')
-- While the channel has no group, every message waits for the first. A broadcast waits for nobody.
local waits_for_nobody = args.is_broadcast and not finished_counts[1]
if waits_for_nobody then survey.counts, survey.read_by_all = format('%d', channel.added), channel.added end
for i, position in ipairs(survey.positions) do
  survey.finished[i] = position == SPENT or position > SPENT and (waits_for_nobody or finished_counts[1] ~= nil)
end
for i = 1, #finished_counts, 2 do
  local group = group_keys(finished_counts[i])
  group.cursor, group.leased = first_unread(group) - 1, all_leased(group)
  table.insert(survey.groups, group.name)
  survey.read_by_all = math.min(survey.read_by_all or math.huge, group.cursor)
  hold_back_by(group)
  if args.with_progress then
    survey.progress = survey.progress or {}
    survey.progress[group.name] = progress_of(group)
  end
end
survey.roster_version = channel.roster_version or ''
return cmsgpack.pack(survey)
