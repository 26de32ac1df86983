-- Applies any write to one key. It returns 1, 0 if the condition is not met, 2 if only
-- the announcement was refused, or an error.
-- There is no #!lua line, which would make even a delete fail on a full server.
local call, key = redis.pcall, KEYS[1]
local condition, match, lifetime, value, topic = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local ALWAYS, IF_ABSENT, IF_HEAD = '0', '1', '2'
local FOREVER, DELETE = '0', '-1' -- any other lifetime is in ms

if condition ~= ALWAYS then
  local head = call('GETRANGE', key, '0', #match > 12 and #match - 1 or '11') or '' -- Kvrocks answers nil for a missing key
  local found
  if type(head) ~= 'table' then
    found = head ~= '' or call('EXISTS', key) == 1
  elseif not string.find(head.err, 'WRONGTYPE', 1, true) then -- a key of another type counts as missing
    return head
  end
  local allowed
  if condition == IF_ABSENT then
    allowed = not found
  elseif condition == IF_HEAD then
    allowed = found and head == match and #match <= 12
  else
    allowed = not found or string.sub(head, 1, #match) ~= match
  end
  if not allowed then return 0 end
end

local function write()
  if lifetime == DELETE then return call('DEL', key) end
  if lifetime == FOREVER then return call('SET', key, value) end
  return call('SET', key, value, 'PX', lifetime)
end

local reply = write()
local failure = type(reply) == 'table' and reply.err
if failure and string.find(failure, 'OOM', 1, true) then
  -- A script that has deleted may write to a full server. That is for a value that does not grow.
  local size = call('STRLEN', key)
  if type(size) == 'number' and size > 0 and #value <= size then
    call('DEL', key)
    reply = write()
    failure = reply.err
  end
end
-- In this form, the error makes the client dial again, and so find a new primary.
if failure and string.find(failure, 'READONLY', 1, true) then return {err = 'READONLY the server is a replica'} end
if failure then return reply end
if topic ~= '' and type(call('PUBLISH', topic, key)) == 'table' then return 2 end
return 1
