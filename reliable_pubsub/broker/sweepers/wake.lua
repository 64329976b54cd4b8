-- Wakes the sweepers. Without the right to publish, they find the work at their next look.
-- Arguments: name, the Pub/Sub channel; text.
--#include lua/calls
if may_call('PUBLISH', args.name, '') then call('PUBLISH', args.name, args.text) end
