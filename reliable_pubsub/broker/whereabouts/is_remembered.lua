-- Tells whether the channel would take a message for a duplicate.
-- Arguments: its id and name.
--#include lua/ids
return (score_of(args.name, {}) > now or is_of_known_call(args.id, {})) and 1 or 0
