-- Takes messages for a consumer, and adds them to its lease.
--#include exchange/batch

-- Reads on from the cursor, and moves it.
local function take_unread(batch, group, state, request)
  local cursor = state.cursor
  -- Parking and passing over fill no batch, so their work is capped apart.
  local stop = math.min(channel.added, cursor + math.max(batch.want, 128))
  while batch.count < batch.want and batch.room > 0 and cursor < stop do
    local last = within_budget(cursor + 1, math.min(stop, cursor + batch.want - batch.count))
    local entries, own_entries, positions = call('XRANGE', stream, cursor + 1, last), {}, {}
    local missing = last - cursor - #entries  -- Something else may have deleted some.
    batch.vanished = batch.vanished + math.max(missing, 0)
    for i = 1, #entries do
      local entry = entries[i]
      local position, fields = missing == 0 and cursor + i or position_of(entry), entry[2]
      batch.room = batch.room - #fields[4]
      if fields[5] and not is_for(group, entry) then
        batch.passed_over = batch.passed_over + 1
      elseif request.ordered then
        own_entries[#own_entries + 1], positions[#positions + 1] = entry, position
      else
        hand_out(batch, position, PLAIN, entry)
      end
    end
    if own_entries[1] then
      --#include exchange/ordered
      enqueue(batch, group, own_entries, positions, request.follow)
    end
    cursor = last
  end
  if cursor ~= state.cursor then call('HSET', group.state, 'cursor', cursor) end
  state.cursor = cursor
end

-- Fills the batch, up to about 2 MiB. Retries and resumed messages go first as far as the request
-- allows, and otherwise get the places that fresh ones leave.
local function fetch(batch, group, state, request)
  if state.has_waiting then
    --#include exchange/waiting
    local has_more_retries = take_ahead_of_fresh(batch, group, state.outages, request)
    if batch.lookups > 0 then take_unread(batch, group, state, request) end
    if state.cursor == channel.added then take_after_fresh(batch, group, state.outages, request, has_more_retries) end
  else
    take_unread(batch, group, state, request)
  end
  local finished = batch.vanished + batch.passed_over
  if finished > 0 then
    call('ZINCRBY', groups, finished, group.name)
    call('HSET', group.state, 'passed_over_at', now)
  end
end
