-- Notes that a process has found the channel's data gone.
--#include lua/channel
call('HSET', meta, 'lost_at', now)
