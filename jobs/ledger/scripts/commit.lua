-- Runs commands if a task is as it was read, and replies with a verdict and the time.
-- KEYS: its hash, and a set whose size is capped. ARGV: its id, the ledger's id and
-- the revision as read, the term of a lease that must have lapsed (or 0), the cap
-- (or 0), then each command as a count and its words.
local id, ledger, rev, term, cap = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])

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

local i = 6
while i <= #ARGV do
  local count = tonumber(ARGV[i])
  redis.call(unpack(ARGV, i + 1, i + count))
  i = i + count + 1
end
return {'done', micros}
