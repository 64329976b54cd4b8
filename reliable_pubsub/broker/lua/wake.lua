-- Wakes consumers that are idle.
--#include lua/channel

-- Each line of `text` is a group and the consumers that should look for work, or a group alone for
-- all of its consumers. Without the right to publish, they find the work at their next heartbeat.
local function call_consumers(text)
  if may_call('PUBLISH', base .. ':wake', '') then call('PUBLISH', base .. ':wake', text) end
end

-- The first fetches at once. The others look a little later, in case the first is frozen.
local function first_in_line(group_name, besides)
  local line = call('ZRANGE', base .. ':group:' .. group_name .. ':idle', '0', '2', 'REV')
  for i = #line, 1, -1 do
    if line[i] == besides then table.remove(line, i) end
  end
  return line
end

-- Tells each group's idle consumers that there is work.
local function wake()
  if not channel.has_idle_consumer then return end
  call('HDEL', meta, 'waiting')
  channel.has_idle_consumer = false
  local text = ''
  for _, name in ipairs(call('ZRANGE', groups, '0', '-1')) do
    local line = first_in_line(name)
    if line[1] then text = text .. name .. ' ' .. table.concat(line, ' ') .. '\n' end
  end
  if text ~= '' then call_consumers(text) end
end
