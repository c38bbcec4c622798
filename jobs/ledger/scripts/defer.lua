-- Puts off the deletion of an object if a backup is under way, and replies with whether one is. ARGV: its name.
if redis.call('EXISTS', backup) == 0 then
  return 0
end
redis.call('ZADD', deferred, 'NX', now, ARGV[1])
return 1
