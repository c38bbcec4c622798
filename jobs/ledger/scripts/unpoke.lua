-- Forgets a poke, unless another has come since. KEYS: the poked records. ARGV: an id, and its score as read.
if tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1])) == tonumber(ARGV[2]) then
  redis.call('ZREM', KEYS[1], ARGV[1])
end
return 0
