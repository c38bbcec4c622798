-- Runs commands if a task is as it was read. KEYS: its hash, and a set whose
-- size is capped. ARGV: its id, the revision read, the term of a lease that must
-- have lapsed (or 0), the cap (or 0), then each command as a count and its words.
local id, rev, term, cap = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

if (redis.call('HGET', KEYS[1], 'rev') or '') ~= rev then
  return 'moved'
end
-- A renewal leaves the revision alone, so a takeover has to look again.
if term > 0 and not lapsed(id, term) then
  return 'moved'
end
if cap > 0 and redis.call('ZCARD', KEYS[2]) >= cap then
  return 'capped'
end

local i = 5
while i <= #ARGV do
  local count = tonumber(ARGV[i])
  redis.call(unpack(ARGV, i + 1, i + count))
  i = i + count + 1
end
return 'done'
