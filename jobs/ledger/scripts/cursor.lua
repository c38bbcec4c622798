-- Records how far a reader has read. KEYS: the task's hash, its readers.
-- ARGV: the reader, its cursor, how long that holds (0 forgets the reader).
local reader, ttl = ARGV[1], tonumber(ARGV[3])
if ttl > 0 and redis.call('EXISTS', KEYS[1]) == 1 then
  redis.call('HSET', KEYS[2], reader, string.format('%s %d', ARGV[2], now + ttl))
  redis.call('PEXPIRE', KEYS[2], math.max(ttl, redis.call('PTTL', KEYS[2])))
else
  redis.call('HDEL', KEYS[2], reader)
end
return 0
