-- Notes that a process has found the channel's data gone.
-- Arguments: if_no_checkpoint, to do so only if no sweeper's checkpoint is left. A failover loses
--   only the latest, and usually no message.
--#include receipts/keys
if not (args.if_no_checkpoint and call('EXISTS', checkpoints) == 1) then call('HSET', meta, 'lost_at', now) end
