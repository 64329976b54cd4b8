-- Keeps the outcome of an admin form for a while, so that sending it twice acts once.
-- Arguments: form, value, ttl; and is_claim, to keep a value that is there already.
-- Returns the value that is kept.
--#include lua/channel
local key = base .. ':form:' .. args.form

if args.is_claim then return call('SET', key, args.value, 'NX', 'GET', 'PX', args.ttl) or args.value end
call('SET', key, args.value, 'PX', args.ttl)
return args.value
