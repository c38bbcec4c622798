-- Gives each queue's name, its waiting tasks, and the longest wait in milliseconds.
-- KEYS: the waiting tasks. ARGV: the most queues to report.
local queues, from = {}, '-'
while #queues < tonumber(ARGV[1]) do
  local first = redis.call('ZRANGE', KEYS[1], from, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  if not first then
    break
  end
  local name, ready = string.match(first, '^(%S+) (%d+)')
  from = '(' .. name .. '!' -- the character after a space
  table.insert(queues, {name, redis.call('ZLEXCOUNT', KEYS[1], '[' .. first, from), math.max(now - ready, 0)})
end
return queues
