-- Leases deliveries that are due, and replies with the owner, the receiver and the member of each.
-- KEYS: the owners. KEY:OWNER has an owner's receivers, and KEY:OWNER:RECEIVER its deliveries by next try.
-- ARGV: the lease, how many tries the caller may have under way (in all, for an owner, and for
-- a receiver), then the owner and the receiver of each that it has.
local lease, per_owner, per_receiver = tonumber(ARGV[1]), tonumber(ARGV[3]), tonumber(ARGV[4])
local room, busy, taken = tonumber(ARGV[2]), {}, {}

local function count(owner, receiver)
  room = room - 1
  for _, name in ipairs({owner, owner .. ':' .. receiver}) do
    busy[name] = (busy[name] or 0) + 1
  end
end

local function due(key, limit)
  return limit > 0 and redis.call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', 0, limit) or {}
end

-- Commits only lower the score of an owner or a receiver, and this raises it again.
-- One that has more due goes behind the others, so a backlog gains it nothing.
local function rescore(key, member)
  local first = redis.call('ZRANGE', key .. ':' .. member, 0, 0, 'WITHSCORES')[2]
  if first then
    redis.call('ZADD', key, math.max(tonumber(first), now), member)
  else
    redis.call('ZREM', key, member)
  end
end

local function take(owner)
  local receivers = KEYS[1] .. ':' .. owner
  for _, receiver in ipairs(due(receivers, per_owner)) do
    local key = receivers .. ':' .. receiver
    local free = math.min(room, per_owner - (busy[owner] or 0), per_receiver - (busy[owner .. ':' .. receiver] or 0))
    for _, member in ipairs(due(key, free)) do
      redis.call('ZADD', key, now + lease, member)
      count(owner, receiver)
      table.insert(taken, {owner, receiver, member})
    end
    if free > 0 then
      rescore(receivers, receiver)
    end
  end
  rescore(KEYS[1], owner)
end

for i = 5, #ARGV, 2 do
  count(ARGV[i], ARGV[i + 1])
end
for _, owner in ipairs(due(KEYS[1], tonumber(ARGV[2]))) do
  if room > 0 then
    take(owner)
  end
end
return taken
