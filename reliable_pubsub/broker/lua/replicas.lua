--#include lua/channel

-- From Redis 7.2, WAIT proves nothing after a script that wrote nothing, as a resend may. So every
-- script that WAIT follows writes at least this.
local function give_wait_a_write()
  call('HINCRBY', meta, 'awaited', 1)
end
