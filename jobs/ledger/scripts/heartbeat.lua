-- Records that the ledger is reachable, and initializes it if it is new or was lost.
-- ARGV: our format, an id for a new ledger, the longest silence that is no outage.
redis.call('HSETNX', meta, 'format', ARGV[1])
redis.call('HSETNX', meta, 'id', ARGV[2])
local ledger = redis.call('HMGET', meta, 'format', 'id', 'pulse')
if tonumber(ledger[1]) <= tonumber(ARGV[1]) then
  if ledger[3] and now - ledger[3] > tonumber(ARGV[3]) then
    redis.call('HSET', meta, 'resumed', now)
  end
  redis.call('HSET', meta, 'pulse', now)
end
return {tonumber(ledger[1]), now}
