-- Replaces the owners' weights. ARGV: each owner and its weight.
redis.call('DEL', weights)
for i = 1, #ARGV, 2 do
  redis.call('HSET', weights, ARGV[i], ARGV[i + 1])
end
return 0
