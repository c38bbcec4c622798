-- Shared by every script.
local meta, leases = 'rekindle:meta', 'rekindle:leases'

local backup, journal, deferred = 'rekindle:backup', 'rekindle:backup:journal', 'rekindle:backup:deferred'

-- While a backup reads the ledger, each write first notes what it is about to replace. See backup.go.
local redis = redis
if redis.call('EXISTS', journal) == 1 then
  local call = redis.call
  local getters = {hash = 'HGET', zset = 'ZSCORE'}

  local function note(kind, key, members, first, step)
    for i = first or 1, #members, step or 1 do
      local field = kind .. ' ' .. #key .. ' ' .. key .. members[i]
      if call('HEXISTS', journal, field) == 0 then
        local old = kind == 'string' and call('GET', key) or getters[kind] and call(getters[kind], key, members[i])
        call('HSET', journal, field, old and '=' .. old or '')
      end
    end
  end

  local function note_whole(key)
    local kind = call('TYPE', key).ok
    note(kind, key, kind == 'hash' and call('HKEYS', key) or kind == 'zset' and call('ZRANGE', key, 0, -1) or kind == 'string' and {''} or {})
  end

  local function before(command, key, ...)
    local args = {...}
    if command == 'HSET' or command == 'HSETNX' or command == 'HINCRBY' then
      note('hash', key, args, 1, 2)
    elseif command == 'HDEL' then
      note('hash', key, args)
    elseif command == 'ZADD' then -- options come first
      note('zset', key, args, 2 + #args % 2, 2)
    elseif command == 'ZREM' then
      note('zset', key, args)
    elseif command == 'ZREMRANGEBYSCORE' then
      note('zset', key, call('ZRANGEBYSCORE', key, ...))
    elseif command == 'SET' then
      note('string', key, {''})
    elseif command == 'DEL' then
      for _, each in ipairs({key, ...}) do
        note_whole(each)
      end
    end
  end

  redis = setmetatable({call = function(...) before(...) return call(...) end}, {__index = redis})
end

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
