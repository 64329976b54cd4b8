-- The receipts of outbox rows: see receipts/.
--#include lua/channel
local receipts = base .. ':receipts'
local SPENT, NO_POSITION = 0, 1e14  -- Scores before, and beyond, every group's cursor.
