-- Tells new messages from duplicates and conflicts, and stores what there is room for.
--
-- The steps pass on a plan: the `new` messages, the `prompt` ones among them, which go into the
-- stream now, the indexes of the `duplicates`, and the `conflicts` among those.
-- A new reason to turn a message away must also be named in is_plainly_new() of storing.lua.
--#include admission/storing
--#include conflicts/keeping

-- The ids of a numbered call are "<token>.<n>", and are remembered as one.
local is_numbered = args.token and args.messages[1].id == args.token .. '.0'

-- Returns the messages' names, and the score of each name.
local function look_up(messages)
  local names, known = {}, {}
  for i = 1, #messages do names[i] = messages[i].name or messages[i].id end
  local scores = redis.call('ZMSCORE', ids, unpack(names))
  for i = 1, #names do known[names[i]] = tonumber(scores[i]) or 0 end
  return names, known
end

-- Tells whether a message is new, though its name is among the ids.
local function is_let_in(message, name, known)
  local details = message.details or {}
  if details.late then return true end  -- That is a later message's id.
  if not message.reuses_id and score_of(FREED .. name, known) <= now then return false end
  -- cancel() has freed the id. The occurrence makes the message new to the log too.
  known[FREED .. name], message.takes_freed_id = 0, true
  details.occurrence = details.occurrence or format('%d.%d', now, channel.added)
  message.details = details
  return true
end

-- Tells whether a message is a duplicate, though its own name is not among the ids.
local function is_known_otherwise(message, name, known)
  local details = message.details
  if details and (details.occurrence or details.late) then return false end
  if details and details.missing and score_of(name, known) > now then return true end
  if message.is_processed then return true end
  return not is_numbered and #message.id > GENERATED_ID_LENGTH and is_of_known_call(message.id, known)
end

local function sort_out(messages)
  local room, slowest_group, scheduled = room_left()
  local names, known = look_up(messages)
  local is_resent = args.token and score_of(CALL .. args.token, known) > now
  local processed_keys = KEYS[3] and call('MGET', unpack(KEYS, 3))
  local new, duplicates, conflicts = {}, {}, {}

  for i = 1, #messages do
    local message, name = messages[i], names[i]
    local is_duplicate = is_resent or message.has_receipt
    if not is_duplicate and (message.is_conflict or known[name] > now and not is_let_in(message, name, known)) then
      is_duplicate = true
      if is_conflict(message, name, known) then conflicts[#conflicts + 1] = message end
    end
    if message.details and message.details.missing then name = PLACEHOLDER .. name end
    if processed_keys and processed_keys[i] and processed_keys[i] ~= OWN_PROCESSED_KEY then
      message.is_processed = true
    end

    if is_duplicate or is_known_otherwise(message, name, known) then
      duplicates[#duplicates + 1] = i - 1
    elseif #new < room then
      new[#new + 1] = message
      if name ~= message.id then message.name = name end
      -- The same id may come again in this call.
      if not (message.details and message.details.late) then
        known[name] = message.digest and now + message.ttl + message.digest or math.huge
      end
    else
      break
    end
  end

  return {
    new = new, prompt = new, duplicates = duplicates, conflicts = conflicts,
    accepted = #new + #duplicates, slowest_group = slowest_group, scheduled = scheduled,
  }
end

local function check_rights_for(plan)
  check_rights_to_store(plan.new)
  if plan.duplicates[1] then require_right('HINCRBY', meta, '', '') end
  if plan.conflicts[1] then check_rights_to_keep_conflicts() end
end

-- Notes the last few publishers that have no ORDERING_KEY, in case the consumers have one.
local function note_keyless(publisher)
  local packed, publishers = call('HMGET', meta, 'keyless')[1], {{publisher, now}}
  for _, other in ipairs(packed and cmsgpack.unpack(packed) or {}) do
    if other[1] ~= publisher and #publishers < 5 then publishers[#publishers + 1] = other end
  end
  call('HSET', meta, 'keyless', cmsgpack.pack(publishers))
end

local function carry_out(plan)
  local is_whole_call = args.token and plan.new[1] and plan.accepted == #args.messages
  store(plan.prompt, is_whole_call and is_numbered and {} or plan.new)
  if is_whole_call and is_numbered then
    remember_call(args.token, now + args.messages[1].ttl, plan.accepted)
  elseif is_whole_call then
    remember_call(args.token, now + LONGEST_CALL, 1)
  end
  if args.keyless then note_keyless(args.keyless) end
  if plan.conflicts[1] then keep_conflicts(plan.conflicts) end
  -- This also gives WAIT a write to wait for after a resend: see lua/replicas.lua.
  if plan.duplicates[1] then call('HINCRBY', meta, 'duplicates', #plan.duplicates) end
end

-- Returns an Admission or, in the common case that all messages were new, just its roster_version.
local function reply_for(plan)
  local roster_version = channel.roster_version or ''
  if #plan.new == #args.messages then return roster_version end
  local reply = {
    accepted = plan.accepted, duplicates = plan.duplicates, conflicts = {},
    roster_version = roster_version, scheduled = plan.scheduled, slowest_group = plan.slowest_group,
  }
  for i, message in ipairs(plan.conflicts) do reply.conflicts[i] = message.id end
  if plan.accepted < #args.messages and plan.slowest_group then
    local dead = base .. ':group:' .. plan.slowest_group .. ':dead'
    if may_call('ZCARD', dead) then reply.dead = call('ZCARD', dead) end
  end
  return {cmsgpack.pack(reply)}
end
