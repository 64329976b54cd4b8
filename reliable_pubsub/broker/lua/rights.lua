--#include lua/channel

-- Refuses a user who may not run every command that the script names.
local function check_rights()
  local samples = {base, base, base}
  for command, argument_count in pairs(COMMANDS) do
    require_right(command, unpack(samples, 1, argument_count))
  end
end
