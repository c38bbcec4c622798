-- A queue's line holds the tasks that could start, and decides which is offered to runners next.
--
-- Owners take turns, by start-time fair queuing. Each has a time for its next turn, which an offer
-- moves on by one over its weight. The line's clock is the time of the last turn, and no owner's
-- is earlier, so one that was away has saved nothing up.
--
-- Among one owner's tasks the highest priority goes first, and then the oldest. A task's
-- member of every set is its place, a text that sorts by age.
local lines, weights = 'rekindle:lines', 'rekindle:weights'

local function line_of(queue)
  local prefix = 'rekindle:line:' .. queue .. ':'
  return {
    queue = queue,
    prefix = prefix,
    clock = prefix .. 'clock',
    turns = prefix .. 'turns', -- scores the owners that have tasks in line by their next turns
    idle = prefix .. 'idle', -- does that for the others, until the clock has caught up
    passed = prefix .. 'passed', -- counts how often each owner's oldest task was passed over
    offered = prefix .. 'offered', -- scores the offers that no runner has claimed by their memory
  }
end

local function sets_of(line, owner)
  return {
    name = owner,
    by_age = line.prefix .. 'age:' .. owner,
    by_rank = line.prefix .. 'rank:' .. owner, -- a rank is a priority, negated
    by_memory = line.prefix .. 'memory:' .. owner,
    recallable = line.prefix .. 'offered:' .. owner, -- by rank
  }
end

local function score(key, member)
  return tonumber(redis.call('ZSCORE', key, member))
end

local function older(place, other)
  return tonumber(string.sub(place, 1, 14), 16) < tonumber(string.sub(other, 1, 14), 16)
end

local function stride(owner)
  return 1 / (tonumber(redis.call('HGET', weights, owner.name)) or 1)
end

local function clock_of(line)
  return tonumber(redis.call('GET', line.clock)) or 0
end

local function add(line, owner, place, rank, memory)
  redis.call('ZADD', lines, 0, line.queue)
  redis.call('ZADD', owner.by_age, 0, place)
  redis.call('ZADD', owner.by_rank, rank, place)
  redis.call('ZADD', owner.by_memory, memory, place)
  redis.call('ZADD', line.turns, 'NX', score(line.idle, owner.name) or clock_of(line), owner.name)
  redis.call('ZREM', line.idle, owner.name)
end

local function remove(line, owner, place)
  if redis.call('ZREM', owner.by_age, place) == 0 then
    return
  end
  redis.call('ZREM', owner.by_rank, place)
  redis.call('ZREM', owner.by_memory, place)
  if redis.call('EXISTS', owner.by_age) == 0 then
    redis.call('ZADD', line.idle, score(line.turns, owner.name), owner.name)
    redis.call('ZREM', line.turns, owner.name)
  end
end

local function offer(line, owner, place, recallable)
  local turn = math.max(score(line.turns, owner.name), clock_of(line))
  redis.call('SET', line.clock, turn)
  redis.call('ZREMRANGEBYSCORE', line.idle, '-inf', turn)
  redis.call('ZADD', line.turns, turn + stride(owner), owner.name)
  redis.call('ZADD', line.offered, score(owner.by_memory, place), place)
  if recallable then
    redis.call('ZADD', owner.recallable, score(owner.by_rank, place), place)
  end
  remove(line, owner, place)
end

-- Puts an offered task back in line, and gives its owner the turn back.
local function recall(line, owner, place, rank)
  local memory = score(line.offered, place)
  if memory then
    redis.call('ZREM', line.offered, place)
    redis.call('ZREM', owner.recallable, place)
    add(line, owner, place, rank, memory)
    redis.call('ZADD', line.turns, math.max(score(line.turns, owner.name) - stride(owner), clock_of(line)), owner.name)
  end
end

-- Adds a task, ahead of its owner's offers if it outranks them. If nothing else is in line, and
-- there are fewer offers than room, it is offered at once, and the result is true.
local function join(line, owner, place, rank, memory, room)
  local alone = redis.call('EXISTS', line.turns) == 0
  add(line, owner, place, rank, memory)
  while true do
    local last = redis.call('ZRANGE', owner.recallable, -1, -1, 'WITHSCORES')
    local its_place, its_rank = last[1], tonumber(last[2])
    if not its_place or its_rank < rank or its_rank == rank and not older(place, its_place) then
      break
    end
    redis.call('ZREM', owner.recallable, its_place)
    recall(line, owner, its_place, its_rank)
    alone = false
  end
  if alone and redis.call('ZCARD', line.offered) < room then
    offer(line, owner, place, true)
    return true
  end
  return false
end

local function has_older(owner, place)
  local others = redis.call('ZRANGE', owner.recallable, 0, -1)
  table.insert(others, redis.call('ZRANGE', owner.by_age, 0, 0)[1] or place)
  for _, other in ipairs(others) do
    if older(other, place) then
      return true
    end
  end
  return false
end

local function leave(line, owner, place)
  if redis.call('HEXISTS', line.passed, owner.name) == 1 and not has_older(owner, place) then
    redis.call('HDEL', line.passed, owner.name)
  end
  remove(line, owner, place)
  redis.call('ZREM', line.offered, place)
  redis.call('ZREM', owner.recallable, place)
  if redis.call('EXISTS', line.turns, line.offered) == 0 then
    redis.call('DEL', line.clock, line.idle)
    redis.call('ZREM', lines, line.queue)
  end
end
