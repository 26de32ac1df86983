-- Keeps the permits of one namespace; permit.go explains them. KEYS[1] is their hash, and
-- also the channel of their rounds. The hash has these fields:
--
--   id                 random, and set when the hash is made
--   round              the number of the last round
--   permit:<listener>  when that listener's permit ends, in ms by the server's clock
--   heard:<listener>   the last round that it has heard, as <id>:<number>
--
-- Every verb returns a round in that form, or '' for none.
local call, hash, verb, listener = redis.call, KEYS[1], ARGV[1], ARGV[2]

if verb == 'round' then
  if call('EXISTS', hash) == 0 then return '' end
  local round = (call('HGET', hash, 'id') or '') .. ':' .. call('HINCRBY', hash, 'round', 1)
  call('PUBLISH', hash, round)
  return round
end

-- A string in place of the hash fails the listeners' next renewals, and makes other
-- writers wait until those are due. A script that has deleted may write to a full server.
if verb == 'revoke' then
  call('DEL', hash)
  call('SET', hash, '', 'PX', ARGV[2])
  return ''
end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

if verb == 'join' then
  local id = call('HGET', hash, 'id') or listener
  local round = id .. ':' .. (call('HGET', hash, 'round') or '0')
  call('HSET', hash, 'id', id, 'permit:' .. listener, now + ARGV[3], 'heard:' .. listener, round)
  return round
end

if verb == 'renew' then
  if not call('HGET', hash, 'permit:' .. listener) then return '' end
  call('HSET', hash, 'permit:' .. listener, now + ARGV[3])
  return call('HGET', hash, 'id') .. ':' .. (call('HGET', hash, 'round') or '0')
end

if verb == 'leave' then call('HDEL', hash, 'permit:' .. listener, 'heard:' .. listener) end

-- The rest is 'poll'. It returns the last round that every listener with a permit has
-- heard, and removes what dead listeners have left. A listener that was only paused for a
-- moment keeps its fields, and so its copies.
local KEEP_LAPSED = 2000
local list, fields = call('HGETALL', hash), {}
for i = 1, #list, 2 do fields[list[i]] = list[i + 1] end
local lowest, inUse = nil, false
for i = 1, #list, 2 do
  local name = string.match(list[i], '^heard:(.*)')
  local ends = name and tonumber(fields['permit:' .. name] or 0)
  if name and ends + KEEP_LAPSED < now then
    call('HDEL', hash, 'permit:' .. name, list[i])
  elseif name then
    inUse = true
    local id, number = string.match(list[i + 1], '^(.*):(%d+)$')
    local heard = id == fields.id and tonumber(number) or 0
    if ends >= now then lowest = math.min(lowest or heard, heard) end
  end
end
if not inUse then call('DEL', hash) end
return lowest and string.format('%s:%d', fields.id, lowest) or ''
