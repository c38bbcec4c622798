-- Drops published events. KEYS: the set of unpublished tasks, then each event's
-- outbox. ARGV: for each event, its task's id and itself.
for i = 1, #KEYS - 1 do
  redis.call('ZREM', KEYS[i + 1], ARGV[2 * i])
  if redis.call('EXISTS', KEYS[i + 1]) == 0 then
    redis.call('ZREM', KEYS[1], ARGV[2 * i - 1])
  end
end
return 0
