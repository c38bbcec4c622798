-- Runs commands if a task is as it was read, and replies with the outcome and the time.
-- KEYS: its hash, a set whose size is capped, and the hash of a record that it takes from.
-- ARGV: its id, the ledger's id and the revision as read, the term of a lease that must have
-- lapsed, the cap, and the term of a new lease (each of them or 0), its owner, what its work
-- message adds to its spec (0 if it has none), the other record's revision as read (or ''),
-- then each command as a count and its words.
local id, ledger, rev = ARGV[1], ARGV[2], ARGV[3]
local term, cap, new_term = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local owner, work_overhead = ARGV[7], tonumber(ARGV[8])

if (redis.call('HGET', KEYS[1], 'rev') or '') ~= rev or (redis.call('HGET', meta, 'id') or '') ~= ledger then
  return {'stale', micros}
end
if ARGV[9] ~= '' and redis.call('HGET', KEYS[3], 'rev') ~= ARGV[9] then
  return {'stale', micros}
end
-- A renewal leaves the revision alone, so a takeover has to look again.
if term > 0 and not lapsed(id, term) then
  return {'stale', micros}
end
if cap > 0 and redis.call('ZCARD', KEYS[2]) >= cap then
  return {'capped', micros}
end

if new_term > 0 then
  redis.call('ZADD', leases, now + new_term, id)
end
local i = 10
while i <= #ARGV do
  local count = tonumber(ARGV[i])
  redis.call(unpack(ARGV, i + 1, i + count))
  i = i + count + 1
end

-- Whole KiB, so that most changes leave the figures alone. One more is for its place in the indexes.
local spec = redis.call('HSTRLEN', KEYS[1], 'spec')
local size = spec
for _, field in ipairs({'record', 'submitted', 'state', 'result', 'traffic'}) do
  size = size + redis.call('HSTRLEN', KEYS[1], field)
end
charge('ledger', id, owner, size > 0 and (math.ceil(size / 1024) + 1) * 1024 or 0)
charge('queue', id, owner, work_overhead > 0 and spec + work_overhead or 0)
return {'done', micros}
