-- Looks for an id among some of a group's unfinished messages that have left the stream.
-- Arguments: group, id; after, the position to go on from.
-- Returns: the last position read, and the positions that have the id; or nil if there are no more.
--#include whereabouts/places
local group = open_group(args.group)
local LOOK_UP_COST = BYTES_PER_CALL / 200  -- A look-up is work, whatever its size.
local packed_id, failure_mark = cmsgpack.pack('id', args.id), cmsgpack.pack('token')

-- A failure's record has the id, and searching it is faster than unpacking it.
local function rules_out(packed_record)
  local is_of_failure = packed_record and string.find(packed_record, failure_mark, 1, true)
  return is_of_failure and not string.find(packed_record, packed_id, 1, true)
end

local positions = positions_among(unfinished_sets(group), group.holders, args.after + 1, first_position() - 1, 500)
if not positions[1] then return false end

local found, room = {}, BYTES_PER_CALL
for i, packed_record in ipairs(call('HMGET', group.records, unpack(positions))) do
  if room <= 0 then return {positions[i - 1], found} end
  if not rules_out(packed_record) then
    local entry = entry_of(group, positions[i]) or entry_without_body('', '')
    if id_of(entry) == args.id then found[#found + 1] = positions[i] end
    room = room - #body_of(entry) - LOOK_UP_COST
  end
end
return {positions[#positions], found}
