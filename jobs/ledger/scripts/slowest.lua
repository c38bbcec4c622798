-- Gives the lowest cursor of a task's readers, or -1, and forgets those that have expired. KEYS: its readers.
local readers, slowest = redis.call('HGETALL', KEYS[1]), -1
for i = 1, #readers, 2 do
  local cursor, expiry = string.match(readers[i + 1], '^(%d+) (%d+)$')
  if tonumber(expiry) <= now then
    redis.call('HDEL', KEYS[1], readers[i])
  elseif slowest < 0 or tonumber(cursor) < slowest then
    slowest = tonumber(cursor)
  end
end
return slowest
