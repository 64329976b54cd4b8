-- Puts new messages that have to wait on the schedule.
--#include lua/append
--#include lua/wake
--#include schedule/timers
local ORDER_SLACK = 25  -- The ms by which a message may be held back to keep its order.

-- Returns the messages that have to wait, and the others. Those that fell due on their way, as in
-- an outage, go where they would have gone.
local function split_by_due_time(messages, sent_at)
  local waiting, overdue, undelayed = {}, {}, {}
  for index, message in ipairs(messages) do
    local details = message.details or {}
    message.index, message.time = index, details.due or details.published or 0
    if not details.due then
      undelayed[#undelayed + 1] = message
    elseif details.due <= sent_at then
      overdue[#overdue + 1] = message
    else
      waiting[#waiting + 1] = message
    end
  end

  table.sort(overdue, function(a, b) return a.time < b.time or a.time == b.time and a.index < b.index end)
  local prompt, next_overdue = {}, 1
  local function take_overdue_up_to(time)
    while overdue[next_overdue] and overdue[next_overdue].time <= time do
      prompt[#prompt + 1] = overdue[next_overdue]
      next_overdue = next_overdue + 1
    end
  end
  for _, message in ipairs(undelayed) do
    take_overdue_up_to(message.time)
    prompt[#prompt + 1] = message
  end
  take_overdue_up_to(math.huge)
  return waiting, prompt
end

-- Returns the channel's clock's lead over the sender's. Only the time that is left counts, so the
-- two need not agree. The last lead is kept while it will do, or else the jitter of calls would
-- shuffle messages that are due together.
local function lead_over_sender(sent_at, last_lead, is_due_with_last)
  local lead = now + 1 - sent_at  -- The 1 makes up for rounding.
  local excess = (last_lead or lead) - lead
  local tolerance = is_due_with_last and CLOCK_STEP or ORDER_SLACK
  if excess > 0 and excess <= tolerance then return last_lead end
  return lead
end

-- Gives each message its `due_at`, on the channel's clock. Returns the earliest.
local function set_timers(messages, sent_at)
  local saved = call('HMGET', meta, 'schedule')[1]
  local last_number, last_lead, last_due = unpack(saved and cmsgpack.unpack(saved) or {0})
  local lead = lead_over_sender(sent_at, last_lead, messages[1].details.due == last_due)
  local times, heads, bodies, numbers, earliest = {}, {}, {}, {}, math.huge
  local replication_id = current_replication_id()

  for i, message in ipairs(messages) do
    local number = format('%012x', last_number + i)
    message.due, message.size, message.fields = message.details.due, #message.body, fields_of(message.details)
    message.name, message.due_at = message.name or message.id, message.due + lead
    message.replication_id = replication_id
    earliest = math.min(earliest, message.due_at)
    times[2 * i - 1], times[2 * i] = message.due_at, number
    heads[2 * i - 1], heads[2 * i] = number, pack_timer(message)
    bodies[2 * i - 1], bodies[2 * i] = number, message.body
    numbers[2 * i - 1], numbers[2 * i] = message.name, number
  end

  call('HSET', timer_heads, unpack(heads))
  call('HSET', timer_bodies, unpack(bodies))
  call('HSET', timer_numbers, unpack(numbers))
  call('ZADD', schedule, unpack(times))
  call('HSET', meta, 'schedule', cmsgpack.pack({last_number + #messages, lead, messages[#messages].due}))
  return earliest
end

-- Returns the messages that are for the stream now.
local function postpone(messages, sent_at)
  local waiting, prompt = split_by_due_time(messages, sent_at)
  require_right('HDEL', meta, '')
  require_right('ZRANGE', schedule, '', '')

  if waiting[1] and set_timers(waiting, sent_at) < (channel.next_due or math.huge) then
    note_next_due()
    -- Every consumer sets its timer, since the first in line may be busy by then.
    local group_names = call('ZRANGE', groups, 0, -1)
    if group_names[1] then call_consumers(table.concat(group_names, '\n')) end
  end
  return prompt
end
