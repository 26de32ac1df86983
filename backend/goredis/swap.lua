-- Sets a key to ARGV[2] for ARGV[3] ms if its head is ARGV[1], and else returns 0.
if redis.call('GETRANGE', KEYS[1], '0', '11') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
