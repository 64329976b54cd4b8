-- What the exchange notes on a channel that keeps results.
--#include lua/records

-- Stores the results of the messages that this call is about to settle, so that a result can't
-- disagree with its message. Those of `request.results` are in ARGV.
local function keep_results(group, leased, request)
  local prefix, ttl, finished_ids = base .. ':result:', format('%d', request.result_ttl), {}
  for i, success in ipairs(request.results) do
    local position, id = success[1], success[2]
    if leased[position] then
      redis.call('SET', prefix .. id, ARGV[i], 'PX', ttl)
      finished_ids[#finished_ids + 1] = id
    end
  end
  if finished_ids[1] then redis.call('HDEL', base .. ':positions', unpack(finished_ids)) end
  for _, failure in ipairs(request.failed) do
    local entry = failure.result and leased[failure.position] and entry_of(group, failure.position)
    if entry then call('SET', prefix .. id_of(entry), failure.result, 'PX', ttl) end
  end
end

-- A lease's `fetches` tell since when its consumer has had each message, by Redis's own clock. A
-- fetch keeps its positions packed, and names in `leased` one of them that was still leased at the
-- last call. Only when that one has gone are they unpacked.
local function note_fetch(lease, positions)
  local fetches = {}
  for _, earlier in ipairs(lease.fetches or {}) do
    if not lease.messages[earlier.leased] then
      earlier.leased = nil
      for _, position in ipairs(cmsgpack.unpack(earlier.positions)) do
        if lease.messages[position] then earlier.leased = position end
      end
    end
    if earlier.leased then fetches[#fetches + 1] = earlier end
  end
  if positions[1] then
    fetches[#fetches + 1] = {at = now - channel.clock_offset, positions = cmsgpack.pack(positions), leased = positions[#positions]}
  end
  lease.fetches = fetches[1] and fetches or nil
end

-- A message that was given back can be in several fetches, of which the last counts.
local function fetched_at(lease, position)
  local at
  for _, fetch in ipairs(lease.fetches or {}) do
    if set_of(cmsgpack.unpack(fetch.positions))[position] then at = fetch.at end
  end
  return at
end
