-- Writes something, so that a WAIT after it proves this server is still the primary.
return redis.call('HSET', meta, 'barrier', now)
