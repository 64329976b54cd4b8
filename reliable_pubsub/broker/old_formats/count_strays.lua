-- Lets a publisher go on when strays keep it from adding to the stream.
-- Returns 1 if there were such strays.
--#include old_formats/strays
local added_before = channel.added
count_strays_ahead()
return channel.added > added_before and 1 or 0
