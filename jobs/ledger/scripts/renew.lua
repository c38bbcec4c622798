-- Extends leases. KEYS: the tasks' hashes. ARGV: the term, then each task's id and token.
-- Replies, for each: 0 if the claim is over, 1 if it holds, 2 if it holds and is to be cancelled.
local statuses = {}
for i, key in ipairs(KEYS) do
  local id, token = ARGV[2 * i], ARGV[2 * i + 1]
  local task = redis.call('HMGET', key, 'token', 'cancel')
  statuses[i] = 0
  if task[1] == token then
    redis.call('ZADD', leases, now + ARGV[1], id)
    statuses[i] = task[2] == '1' and 2 or 1
  end
end
return statuses
