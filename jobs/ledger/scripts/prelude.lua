-- Shared by every script.
local meta, leases = 'rekindle:meta', 'rekindle:leases'

local clock = redis.call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

-- A lease has lapsed once a heartbeat has come after its end, and the ledger has
-- been reachable for a whole term since its last outage. So after an outage,
-- owners get to renew before anyone may take over.
local function lapsed(id, term)
  local ends = tonumber(redis.call('ZSCORE', leases, id))
  local health = redis.call('HMGET', meta, 'pulse', 'resumed')
  local heartbeat, resumed = tonumber(health[1]) or 0, tonumber(health[2]) or 0
  return ends ~= nil and heartbeat > ends and heartbeat > resumed + term
end

local function tally(owners, owner, bytes)
  for _, field in ipairs({owner, '*'}) do
    if redis.call('HINCRBY', owners, field, bytes) <= 0 then
      redis.call('HDEL', owners, field)
    end
  end
end

-- Sets what one item takes up in a store, and keeps its owner's total in step.
-- A size of 0 forgets the item. It can be repeated.
local function charge(store, item, owner, bytes)
  local owners, items = 'rekindle:usage:' .. store, 'rekindle:usage:' .. store .. ':items'
  local before, after = redis.call('HGET', items, item), bytes > 0 and string.format('%d %s', bytes, owner)
  if before == after then
    return
  end
  if before then
    local size, holder = string.match(before, '^(%d+) (.*)$')
    tally(owners, holder, '-' .. size)
  end
  if after then
    tally(owners, owner, bytes)
    redis.call('HSET', items, item, after)
  else
    redis.call('HDEL', items, item)
  end
end
