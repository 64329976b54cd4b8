-- On an ordered channel, messages join their key's queue when they are read, and leave it when they
-- have finished.
--#include exchange/batch
--#include lua/queues

-- Returns the kind of lease for a message that joins a key's queue now, or nil if it must be parked.
local function kind_at_end_of_queue(batch, group, key, follow)
  local last = tonumber(redis.call('LINDEX', group.queue .. key, '-1'))
  if not last then return PLAIN end
  local last_kind = batch.leased[last]
  if follow and last_kind and last_kind <= PLAIN then return FOLLOWER end
end

-- Queues entries by key. Hands out the heads and, with `follow`, those behind our own; parks the rest.
local function enqueue(batch, group, entries, positions, follow)
  local queued, kind_of_next, heads, parked = {}, {}, {}, {}
  for i, entry in ipairs(entries) do
    local key, text = ordering_key_of(entry), format('%d', positions[i])
    local kind = kind_of_next[key]
    if not queued[key] then
      kind = kind_at_end_of_queue(batch, group, key, follow)
      queued[key] = {text}
      if follow and kind then kind_of_next[key] = FOLLOWER end
    else
      table.insert(queued[key], text)
    end
    if kind == PLAIN then heads[#heads + 1], heads[#heads + 2] = text, key end
    if kind then hand_out(batch, positions[i], kind, entry) else parked[#parked + 1] = text end
  end
  for key, texts in pairs(queued) do redis.call('RPUSH', group.queue .. key, unpack(texts)) end
  if heads[1] then redis.call('HSET', group.heads, unpack(heads)) end
  park(group, parked)
end

-- Lets the keys of finished heads go on. Returns the positions that count as finished, since a
-- follower does only if all before it do, and whether a message has become ready.
local function advance_keys(group, leased, positions)
  local keys = call('HMGET', group.heads, unpack(positions))
  local is_follower, followers_left = {}, 0
  for i, position in ipairs(positions) do
    if not keys[i] and leased[position] == FOLLOWER then
      is_follower[position] = true
      followers_left = followers_left + 1
    end
  end

  local finished, made_work = {}, false
  for i, position in ipairs(positions) do
    if keys[i] then
      if leased[position] > PLAIN then call('SREM', group.blocked, keys[i]) end
      local passed, is_next_ready = advance(group, position, keys[i], is_follower, followers_left, leased)
      for _, follower in ipairs(passed) do finished[#finished + 1] = follower end
      followers_left = followers_left - #passed
      made_work = made_work or is_next_ready
    end
    if not is_follower[position] then finished[#finished + 1] = position end
  end
  return finished, made_work
end
