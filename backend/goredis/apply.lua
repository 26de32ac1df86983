-- Applies a batch of conditional writes. Each key has five arguments: its
-- condition, the bytes to match, its lifetime in ms (0 is forever, -1 deletes),
-- its value and its topic. Each gets one outcome: 0, 1 (conflict) or an error text.
-- There is no #!lua line, which would make even a delete fail on a full server.
local call, keys, args = redis.pcall, KEYS, ARGV
local ALWAYS, IF_ABSENT, IF_HEAD = '0', '1', '2'
local FOREVER, DELETE, APPLIED, CONFLICT = '0', '-1', 0, 1
local isReplica = false

-- Returns whether the condition holds, or nil and an error.
local function holds(key, condition, match)
  local head = call('GETRANGE', key, '0', #match > 12 and #match - 1 or '11')
  local err = head.err
  if err and not string.find(err, 'WRONGTYPE', 1, true) then return nil, err end
  if condition == IF_HEAD and (head ~= match or #match > 12) then return false end
  local found = not err and (head ~= '' or call('EXISTS', key) == 1)
  if condition == IF_HEAD then return found end
  if condition == IF_ABSENT then return not found end
  return not found or string.sub(head, 1, #match) ~= match
end

-- With inPlace, the old value goes first: a script that has deleted may write
-- to a full server.
local function apply(i, inPlace)
  local key, condition, lifetime, value, topic = keys[i], args[5 * i - 4], args[5 * i - 2], args[5 * i - 1], args[5 * i]
  local reply = condition == IF_ABSENT and lifetime ~= DELETE and lifetime ~= FOREVER and call('SET', key, value, 'PX', lifetime, 'NX')
  if not reply or reply.err then
    if condition ~= ALWAYS then
      local ok, err = holds(key, condition, args[5 * i - 3])
      if not ok then return err or CONFLICT end
    end
    if lifetime == DELETE or inPlace then reply = call('DEL', key) end
    if lifetime == FOREVER then
      reply = call('SET', key, value)
    elseif lifetime ~= DELETE then
      reply = call('SET', key, value, 'PX', lifetime)
    end
    if reply ~= 0 and reply ~= 1 and reply.err then
      isReplica = isReplica or string.find(reply.err, 'READONLY', 1, true)
      return reply.err
    end
  end
  if topic ~= '' then call('PUBLISH', topic, key) end
  return APPLIED
end

-- Writes come first, so that no delete lets them past the memory limit.
local outcomes, later = {}, {}
for i = 1, #keys do
  local outcome = args[5 * i - 2] ~= DELETE and apply(i)
  outcomes[i] = outcome
  if not outcome then
    later[#later + 1] = i
  elseif outcome ~= APPLIED and outcome ~= CONFLICT and string.find(outcome, 'OOM', 1, true) then
    local size = call('STRLEN', keys[i])
    if type(size) == 'number' and size > 0 and #args[5 * i - 1] <= size then later[#later + 1] = i end
  end
end
for _, i in ipairs(later) do
  outcomes[i] = apply(i, true)
end

-- As an error reply, this makes the client dial again, and so find a new primary.
if isReplica then return {err = 'READONLY the server is a replica'} end
return outcomes
