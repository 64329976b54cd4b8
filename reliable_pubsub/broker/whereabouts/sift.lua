-- Reads the messages that may be of interest, in one stretch of the stream or, with a `group`,
-- among some of its unfinished messages that have left the stream.
-- Arguments: group; after, the position to go on from; part, which a body must hold, or nil; and
--   key, an ordering key that will do instead, or nil.
-- Returns: the last position read, and the entries; or nil if there are no more.
--#include whereabouts/places
local STRETCH = 500
local found = {}

local function sift(entry)
  local has_key = args.key and field(entry[2], 'key') == args.key
  if has_key or args.part and string.find(body_of(entry), args.part, 1, true) then found[#found + 1] = entry end
end

local function sift_stream()
  local first = math.max(args.after + 1, first_position())
  if first > channel.added then return nil end
  local last = within_budget(first, math.min(channel.added, first + STRETCH - 1))
  for _, entry in ipairs(call('XRANGE', stream, first, last)) do sift(entry) end
  return last
end

local function sift_copies(group)
  local room, last = BYTES_PER_CALL, nil
  for _, position in ipairs(positions_among(unfinished_sets(group), group.holders, args.after + 1, first_position() - 1, STRETCH)) do
    if room <= 0 then break end
    local entry = entry_of(group, position)
    if entry then
      sift(entry)
      room = room - #body_of(entry)
    end
    last = position
  end
  return last
end

local last
if args.group then last = sift_copies(open_group(args.group)) else last = sift_stream() end
return last and {last, found} or false
