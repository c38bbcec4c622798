-- Reads one task. KEYS: its hash, its outbox. ARGV: its id, then the large fields wanted.
local id = ARGV[1]
local task = redis.call('HMGET', KEYS[1], 'rev', 'record', 'term', unpack(ARGV, 2))
return {
  micros,
  redis.call('HGET', meta, 'id'),
  tonumber(redis.call('ZSCORE', leases, id)) or 0,
  lapsed(id, tonumber(task[3]) or 0) and 1 or 0,
  redis.call('ZRANGE', KEYS[2], 0, -1),
  task,
}
