-- Records how far a reader has read. KEYS: the task's hash, its readers, the tasks being read.
-- ARGV: the task's id, the reader, its cursor, how long that holds (0 forgets the reader).
local id, reader, life = ARGV[1], ARGV[2], tonumber(ARGV[4])
redis.call('ZREMRANGEBYSCORE', KEYS[3], '-inf', now)
if life > 0 and redis.call('EXISTS', KEYS[1]) == 1 then
  redis.call('HSET', KEYS[2], reader, string.format('%s %d', ARGV[3], now + life))
  redis.call('ZADD', KEYS[3], 'GT', now + life, id)
  redis.call('PEXPIREAT', KEYS[2], redis.call('ZSCORE', KEYS[3], id))
elseif redis.call('HDEL', KEYS[2], reader) == 1 and redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('ZREM', KEYS[3], id)
end
return 0
