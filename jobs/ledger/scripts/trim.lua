-- Drops published events. KEYS: an outbox, the set of unpublished tasks. ARGV: the id, then the events.
for i = 2, #ARGV do
  redis.call('ZREM', KEYS[1], ARGV[i])
end
if redis.call('EXISTS', KEYS[1]) == 0 then
  redis.call('ZREM', KEYS[2], ARGV[1])
end
return 0
