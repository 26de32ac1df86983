-- Applies any write to one key. It returns 1, 0 if the condition is not met, or
-- an error. There is no #!lua line, which would make even a delete fail on a full server.
local call, key = redis.pcall, KEYS[1]
local condition, match, lifetime, value, topic = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local ALWAYS, IF_ABSENT, IF_HEAD = '0', '1', '2'
local FOREVER, DELETE = '0', '-1' -- any other lifetime is in ms

local function failed(reply, cause)
  return type(reply) == 'table' and reply.err and string.find(reply.err, cause or '', 1, true)
end

local function set()
  if lifetime == FOREVER then return call('SET', key, value) end
  return call('SET', key, value, 'PX', lifetime)
end

if condition ~= ALWAYS then
  local head = call('GETRANGE', key, '0', #match > 12 and #match - 1 or '11')
  local isOtherType = failed(head, 'WRONGTYPE')
  if failed(head) and not isOtherType then return head end
  local found = not isOtherType and (head ~= '' or call('EXISTS', key) == 1)
  local isMet
  if condition == IF_ABSENT then
    isMet = not found
  elseif condition == IF_HEAD then
    isMet = found and head == match and #match <= 12
  else
    isMet = not found or string.sub(head, 1, #match) ~= match
  end
  if not isMet then return 0 end
end

local reply = lifetime == DELETE and call('DEL', key) or set()
if failed(reply, 'OOM') then
  -- Redis lets a script write to a full server once it has deleted something. So delete
  -- the key first, provided that the new value is no larger than the old.
  local size = call('STRLEN', key)
  if type(size) == 'number' and size > 0 and #value <= size then
    call('DEL', key)
    reply = set()
  end
end
-- In this form, the error makes the client dial again, and so find a new primary.
if failed(reply, 'READONLY') then return {err = 'READONLY the server is a replica'} end
if failed(reply) then return reply end
if topic ~= '' then call('PUBLISH', topic, key) end
return 1
