-- Runs commands if a task is as it was read, and replies with a verdict and the time.
-- KEYS: its hash, and a set whose size is capped. ARGV: its id, the ledger's id and
-- the revision as read, the term of a lease that must have lapsed, the cap, and the
-- term of a lease to grant (each of them or 0), then each command as a count and its words.
local id, ledger, rev = ARGV[1], ARGV[2], ARGV[3]
local term, cap, grant = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])

if (redis.call('HGET', KEYS[1], 'rev') or '') ~= rev or (redis.call('HGET', meta, 'id') or '') ~= ledger then
  return {'moved', micros}
end
-- A renewal leaves the revision alone, so a takeover has to look again.
if term > 0 and not lapsed(id, term) then
  return {'moved', micros}
end
if cap > 0 and redis.call('ZCARD', KEYS[2]) >= cap then
  return {'capped', micros}
end

if grant > 0 then
  redis.call('ZADD', leases, now + grant, id)
end
local i = 7
while i <= #ARGV do
  local count = tonumber(ARGV[i])
  redis.call(unpack(ARGV, i + 1, i + count))
  i = i + count + 1
end
return {'done', micros}
