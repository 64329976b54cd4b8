-- A channel's own time: Redis's clock, less the steps that it has taken.
--
-- A step forward looks like an idle spell, so every call brings its caller's steady clock as a
-- witness. The witness counts only when Redis's clock has moved by more than CLOCK_STEP, which it
-- doesn't while a consumer runs. A call that was delayed on its way looks like a step too, so a
-- step is saved only after it has been seen for STEP_LASTS.
--#include lua/calls
local CLOCK_STEP, STEP_LASTS = 2000, 5000

-- Returns the time in ms, its lead over Redis's clock, and the reading to save, if that changes.
local function read_clock(saved, witness)
  local time = redis.call('TIME')
  local wall = time[1] * 1000 + math.floor(time[2] / 1000)
  if not saved then return wall, 0, {wall, witness, 0} end

  local last_wall, last_witness, last_offset, doubted_at = unpack(cmsgpack.unpack(saved))
  local passed, witnessed = wall - last_wall, math.max(witness - last_witness, 0)
  local has_stepped = passed < -CLOCK_STEP or passed > witnessed + CLOCK_STEP
  if not has_stepped then
    local is_fresh = math.abs(passed) < CLOCK_STEP / 4 and not doubted_at
    if is_fresh then return wall + last_offset, last_offset end
    return wall + last_offset, last_offset, {wall, witness, last_offset}
  end

  local offset = last_offset + witnessed - passed
  if not doubted_at then return wall + offset, offset, {last_wall, last_witness, last_offset, wall} end
  if math.abs(wall - doubted_at) < STEP_LASTS then return wall + offset, offset end
  return wall + offset, offset, {wall, witness, offset}
end
