-- Tells whether Redis has a sweeper's checkpoint. WAIT may follow.
-- Arguments: checkpoint.
--#include receipts/keys
--#include lua/replicas
give_wait_a_write()
return has_checkpoint(args.checkpoint) and 1 or 0
