-- Records that the ledger is reachable, and initializes it if it is new or was lost.
-- ARGV: our format, an id for a new ledger, the longest silence that is no outage,
-- how long older daemons must have been silent for the format to be raised, and 1 to count replicas.
-- Returns the stored format, the time, and the most replicas that have been counted.
local format, silence, older_silence = tonumber(ARGV[1]), tonumber(ARGV[3]), tonumber(ARGV[4])
redis.call('HSETNX', meta, 'format', format)
redis.call('HSETNX', meta, 'id', ARGV[2])
local ledger = redis.call('HMGET', meta, 'format', 'pulse', 'newer_pulse', 'older_pulse', 'replicas')
local stored, pulse, replicas = tonumber(ledger[1]), tonumber(ledger[2]), tonumber(ledger[5]) or 0
if stored > format then
  return {stored, now, replicas}
end
if pulse and now - pulse > silence then
  redis.call('HSET', meta, 'resumed', now)
end
redis.call('HSET', meta, 'pulse', now)

if ARGV[5] == '1' then
  local info = redis.pcall('INFO', 'replication') -- if it is hidden, the operator has vouched that there are none
  local connected = type(info) == 'string' and tonumber(string.match(info, 'connected_slaves:(%d+)')) or 0
  if connected > replicas then
    replicas = connected
    redis.call('HSET', meta, 'replicas', replicas)
  end
end

-- Raising the format stops older daemons, so it waits for the end of a rolling upgrade.
-- A pulse that no newer daemon wrote is an older one's. After an outage they get time to return.
if stored < format then
  local older = tonumber(ledger[4]) or now
  if pulse ~= tonumber(ledger[3]) or (pulse and now - pulse > older_silence) then
    older = now
  end
  if now - older > older_silence then
    redis.call('HSET', meta, 'format', format)
    redis.call('HDEL', meta, 'newer_pulse', 'older_pulse')
  else
    redis.call('HSET', meta, 'newer_pulse', now, 'older_pulse', older)
  end
end
return {stored, now, replicas}
