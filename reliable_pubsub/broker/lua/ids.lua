-- The ids that a channel remembers, each under its message's name (see records.py). The whole part
-- of a score is the expiry. The fraction is a digest of the body, or 0 if that is unknown.
--#include lua/channel
local ids = base .. ':ids'

-- Three other kinds of name start with a byte that UTF-8, and so an id, never has.
-- CALL: the token of one call, so that its resend is known. If the call's ids are "<token>.<n>",
--   the token stands for them all, and its fraction counts how many the call lacked to be full.
-- PLACEHOLDER: an id whose content hash was missing. It must not shut out the real message.
-- FREED: a name that cancel() has freed, so that one more message may have it.
local CALL, PLACEHOLDER, FREED = '\255', '\254', '\253'
local CALL_FRACTION, LONGEST_CALL = 512, 5000

-- Returns 0 for a name that isn't there. `known` has the scores that this script has seen.
local function score_of(name, known)
  if not known[name] then
    require_right('ZSCORE', ids, '')
    known[name] = tonumber(call('ZSCORE', ids, name)) or 0
  end
  return known[name]
end

-- A digest is the text of a fraction, such as ".0625".
local function score_for(expiry, digest)
  return format('%d%s', expiry, digest or '')
end

local function count_in(call_score)
  return MESSAGES_PER_ADMISSION - call_score % 1 * CALL_FRACTION
end

local function is_of_known_call(id, known)
  local number = string.match(id, '^%.(%d+)$', GENERATED_ID_LENGTH + 1)
  if not number or tostring(tonumber(number)) ~= number then return false end
  local score = score_of(CALL .. string.sub(id, 1, GENERATED_ID_LENGTH), known)
  return score > now and tonumber(number) < count_in(score)
end

local function remember_call(token, expiry, count)
  call('ZADD', ids, expiry + (MESSAGES_PER_ADMISSION - count) / CALL_FRACTION, CALL .. token)
end

-- Returns the count that remember_call() was given, or false if the call is new.
local function count_of_call(token)
  local score = call('ZSCORE', ids, CALL .. token)
  return score and count_in(score)
end
