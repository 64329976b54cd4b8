-- A script's arguments, and its way to call Redis.
local args = cmsgpack.unpack(table.remove(ARGV))
local format, type, unpack = string.format, type, unpack

-- Redis 7.2.0 to 7.2.4 would spell 100000000 as 1e+8, so numbers are spelled here. Calls on the
-- hot paths spell their own, and go straight to redis.call, which is twice as quick.
local function call(...)
  local words = {...}
  for i = 2, #words do
    local word = words[i]
    if type(word) == 'number' then words[i] = format(word % 1 == 0 and '%d' or '%.17g', word) end
  end
  return redis.call(unpack(words))
end

local function may_call(command, ...)
  local is_known, is_allowed = pcall(redis.acl_check_cmd, command, ...)
  return is_known and is_allowed
end

-- Returns the text of a section of INFO, which is empty where that is withheld.
local function read_info(section)
  local info = may_call('INFO', section) and redis.pcall('INFO', section)
  return type(info) == 'string' and info or ''
end

-- Redis undoes nothing when a script fails, so a script asks for its rights before it writes.
local function require_right(command, target, ...)
  if not may_call(command, target, ...) then
    error({err = 'NOPERM this user may not run ' .. command .. ' on ' .. target})
  end
end
