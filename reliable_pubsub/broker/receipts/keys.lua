-- The keys of the outbox's receipts and checkpoints. See __init__.py for the words.
--#include lua/channel
local receipts, checkpoints = base .. ':receipts', base .. ':checkpoints'
local SPENT = 0  -- The score of a receipt whose row was a duplicate.

-- A checkpoint is "<a sweeper's name> <a time>".
local function split_checkpoint(checkpoint)
  local name, time = string.match(checkpoint, '(%S+) (%d+)')
  return name, tonumber(time)
end

-- Tells whether Redis still has all that it had at the checkpoint.
local function has_checkpoint(checkpoint)
  local name, time = split_checkpoint(checkpoint)
  return (tonumber(call('ZSCORE', checkpoints, name)) or 0) >= time
end
