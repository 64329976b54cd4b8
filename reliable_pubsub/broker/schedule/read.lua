-- Describes scheduled messages, without their bodies.
-- Arguments: a message's id and name; or else first_rank and last_rank.
-- Returns, as MessagePack: how many are scheduled in all, and the chosen timers.
--#include schedule/timers

local function timers_by_rank()
  local numbers, timers = call('ZRANGE', schedule, args.first_rank, args.last_rank), {}
  if not numbers[1] then return timers end
  for i, packed in ipairs(call('HMGET', timer_heads, unpack(numbers))) do
    timers[i] = unpack_timer(numbers[i], packed)
  end
  return timers
end

local timers = args.id and {find_timer(args.name, args.id) or nil} or timers_by_rank()
return cmsgpack.pack({count = call('ZCARD', schedule), timers = timers})
