-- The messages that one call hands out.
--#include lua/group
local MOST_LOOKUPS = 256  -- For messages that are read one by one.

-- The messages are kept in columns, which are faster to pack and to read.
local function new_batch(leased, want)
  return {
    leased = leased, want = want, count = 0, room = BYTES_PER_CALL, lookups = MOST_LOOKUPS,
    vanished = 0, passed_over = 0,
    positions = {}, stream_ids = {}, ids = {}, bodies = {}, details = {}, records = {},
  }
end

local function hand_out(batch, position, kind, entry)
  local n, fields = batch.count + 1, entry[2]
  batch.count, batch.leased[position], batch.positions[n] = n, kind, position
  batch.stream_ids[n], batch.ids[n], batch.bodies[n] = entry[1], fields[2], fields[4]
  if fields[5] then
    local details = {[fields[5]] = fields[6]}
    for i = 7, #fields, 2 do details[fields[i]] = fields[i + 1] end
    batch.details[n] = details
  end
  if kind == FOLLOWER then batch.follows = true end
end

-- Returns the fields of _Columns, or nil for an empty batch. The bodies go apart.
local function columns_of(batch)
  if batch.count == 0 then return nil end
  if next(batch.details) then
    local none = {headers = ''}  -- An empty table would be packed as a list.
    for n = 1, batch.count do batch.details[n] = batch.details[n] or none end
  end
  return {
    stream_ids = table.concat(batch.stream_ids, '-'), ids = table.concat(batch.ids, '\0'),
    details = batch.details, records = batch.records,
  }
end
