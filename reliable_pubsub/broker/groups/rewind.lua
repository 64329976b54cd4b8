-- Hands finished entries to a group again. Those that it has not finished stay as they are.
-- Arguments: group; only_asks, to change nothing; and entries, each with its `position`, `id`
--   and `scope` and, on an ordered channel, its `key`.
-- Returns the positions that were finished.
--#include lua/endings
--#include lua/queues
--#include lua/rights
--#include lua/wake
local group = group_keys(args.group)
local first_kept, unread, leased = first_position(), first_unread(group), all_leased(group)

local function is_finished(position)
  if position < first_kept or position >= unread or leased[position] then return false end
  for _, set in ipairs(unfinished_sets(group)) do
    if call('ZSCORE', set, position) then return false end
  end
  return true
end

local function note_rewind(positions)
  call('ZINCRBY', groups, -#positions, group.name)
  local reached = tonumber(call('HGET', group.state, 'rewound_to')) or 0
  call('HSET', group.state, 'rewound_at', now, 'rewound_to', math.max(reached, positions[#positions]))
  note_skips(group.name, 'rewound', positions, positions[#positions])
  wake()
end

check_rights()
local finished = {}
for _, entry in ipairs(args.entries) do
  if is_finished(entry.position) then
    finished[#finished + 1] = entry.position
    if not args.only_asks then
      reopen(group, entry.position, entry.key)
      forget_discard(group.name, entry.id, entry.scope)
    end
  end
end
if finished[1] and not args.only_asks then note_rewind(finished) end
return finished
