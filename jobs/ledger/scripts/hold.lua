-- Begins, renews or ends a backup. Replies with the time, or with 0 if it is not the caller's to do.
-- ARGV: "begin", "renew" or "end", the backup's token, and its term.
local action, token, term = ARGV[1], ARGV[2], ARGV[3]
local holder = redis.call('GET', backup)
if action == 'begin' and not holder then
  redis.call('UNLINK', journal)
  redis.call('SET', backup, token)
  redis.call('HSET', journal, 'began', now)
elseif holder ~= token then
  return 0
end
if action == 'end' then
  redis.call('UNLINK', backup, journal)
else
  redis.call('PEXPIRE', backup, term)
  redis.call('PEXPIRE', journal, term)
end
return tonumber(redis.call('HGET', journal, 'began')) or now
