-- Applies a batch of conditional writes. Each key has five arguments: its
-- condition, the bytes to match, its lifetime in ms (0 is forever, -1 deletes),
-- its value and its topic. Each gets one outcome: 0, 1 (conflict) or an error text.
-- There is no #!lua line, which would make even a delete fail on a full server.
local call = redis.pcall
local ALWAYS, IF_ABSENT, IF_HEAD = '0', '1', '2'
local DELETE, APPLIED, CONFLICT = '-1', 0, 1

local function failure(reply)
  return type(reply) == 'table' and reply.err
end

local function set(key, value, lifetime, ...)
  if lifetime == '0' then return call('SET', key, value, ...) end
  return call('SET', key, value, 'PX', lifetime, ...)
end

-- Returns whether the condition holds, or nil and an error.
local function holds(key, condition, match)
  if condition == ALWAYS then return true end
  local head = call('GETRANGE', key, '0', #match > 12 and #match - 1 or '11')
  local err = failure(head)
  if err and not string.find(err, 'WRONGTYPE', 1, true) then return nil, err end
  local found = not err and (head ~= '' or call('EXISTS', key) == 1)
  if condition == IF_ABSENT then return not found end
  if condition == IF_HEAD then return found and #match <= 12 and head == match end
  return not found or string.sub(head, 1, #match) ~= match
end

-- With inPlace, the old value goes first: a script that has deleted may write
-- to a full server.
local function apply(i, inPlace)
  local key = KEYS[i]
  local condition, match, lifetime, value, topic = unpack(ARGV, 5 * i - 4, 5 * i)
  local reply = condition == IF_ABSENT and lifetime ~= DELETE and set(key, value, lifetime, 'NX')
  if not reply or failure(reply) then
    local ok, err = holds(key, condition, match)
    if not ok then return err or CONFLICT end
    if lifetime == DELETE or inPlace then reply = call('DEL', key) end
    if lifetime ~= DELETE then reply = set(key, value, lifetime) end
    if failure(reply) then return reply.err end
  end
  if topic ~= '' then call('PUBLISH', topic, key) end
  return APPLIED
end

-- Writes come first, so that no delete lets them past the memory limit.
local outcomes, later = {}, {}
for i = 1, #KEYS do
  local outcome = ARGV[5 * i - 2] ~= DELETE and apply(i)
  outcomes[i] = outcome
  if not outcome then
    later[#later + 1] = i
  elseif type(outcome) == 'string' and string.find(outcome, 'OOM', 1, true) then
    local size = call('STRLEN', KEYS[i])
    if type(size) == 'number' and size > 0 and #ARGV[5 * i - 1] <= size then later[#later + 1] = i end
  end
end
for _, i in ipairs(later) do
  outcomes[i] = apply(i, true)
end
return outcomes
