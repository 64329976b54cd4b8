-- Tells when a channel's data has been loaded from files. Those may be of any age, and nothing in
-- Redis shows whether they had the last writes. A replica that takes over has had them passed on.
--#include lua/channel

-- Returns nil where INFO is withheld. The times are whole seconds.
local function describe_server()
  local info = read_info('server')
  local run = info:match('run_id:(%x+)')
  local time = info:match('server_time_usec:(%d+)%d%d%d%d%d%d')
  local uptime = info:match('uptime_in_seconds:(%d+)')
  return run and time and uptime and {run = run, time = time, started = time - uptime}
end

-- Notes which server has the channel now. Returns whether it was started after the last such note.
local function note_server()
  local server = describe_server()
  if not server then return false end
  local run, time = unpack(call('HMGET', meta, 'server', 'server_time'))
  if run ~= server.run or time ~= server.time then
    call('HSET', meta, 'server', server.run, 'server_time', server.time)
  end
  return run and run ~= server.run and server.started >= tonumber(time)
end
