-- Names the chunk store, unless it has a name, and returns that. ARGV: ours.
redis.call('HSETNX', meta, 'chunks', ARGV[1])
return redis.call('HGET', meta, 'chunks')
