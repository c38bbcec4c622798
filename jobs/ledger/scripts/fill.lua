-- Offers tasks from a line until they would fill the runners' room, and gives their places.
-- ARGV: the queue, the fields of a Room, and then each runner's free VMs and memory.
local line = line_of(ARGV[1])
local least, most, largest, cap = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local runners = {}
for i = 6, #ARGV, 2 do
  table.insert(runners, {vms = tonumber(ARGV[i]), memory = tonumber(ARGV[i + 1])})
end

-- An owner's oldest task goes next once it has been passed over so often.
local most_passes = 20
-- So many of an owner's tasks are tried in order, before the smallest is.
local search = 32

-- Gives an owner's next task that needs no more than limit, and whether a higher priority may recall it.
local function choose(owner, limit)
  local function first_in(set, most_memory)
    for _, place in ipairs(redis.call('ZRANGE', set, 0, search - 1)) do
      if score(owner.by_memory, place) <= most_memory then
        return place
      end
    end
  end
  local smallest = first_in(owner.by_memory, limit)
  if not smallest then
    return nil
  end
  local best = first_in(owner.by_rank, limit) or smallest
  local oldest = first_in(owner.by_age, largest) or best
  if (tonumber(redis.call('HGET', line.passed, owner.name)) or 0) >= most_passes and score(owner.by_memory, oldest) <= limit then
    redis.call('HDEL', line.passed, owner.name)
    return oldest, false
  elseif best ~= oldest then
    redis.call('HINCRBY', line.passed, owner.name, 1)
  end
  return best, true
end

local function next_task(limit)
  for i = 0, redis.call('ZCARD', line.turns) - 1 do
    local owner = sets_of(line, redis.call('ZRANGE', line.turns, i, i)[1])
    if cap == 0 or redis.call('ZCARD', 'rekindle:index:running:' .. owner.name) + redis.call('ZCARD', owner.recallable) < cap then
      local place, recallable = choose(owner, limit)
      if place then
        offer(line, owner, place, recallable)
        return place
      end
    end
  end
end

local offers, last_to_fit, one_waits = 0, 1, false

-- Takes an offer out of the first runner's room that it fits.
local function count(needs)
  offers = offers + 1
  for _, runner in ipairs(runners) do
    if runner.vms > 0 and runner.memory >= needs then
      runner.vms, runner.memory, last_to_fit = runner.vms - 1, runner.memory - needs, needs
      return
    end
  end
  one_waits = true
end

-- Gives the most memory that the next offer may need, or nil if there are enough. One task that fits
-- nowhere just now is offered in its turn, so that a runner makes room for it. Smaller ones then pass it.
local function next_limit()
  local fits = 0
  for _, runner in ipairs(runners) do
    fits = math.max(fits, runner.vms > 0 and runner.memory or 0)
  end
  if offers < least then
    return largest
  elseif offers < most and fits >= last_to_fit then
    return one_waits and fits or largest
  end
end

local places = {}
if redis.call('EXISTS', line.turns) == 1 then
  local offered = redis.call('ZRANGE', line.offered, 0, -1, 'WITHSCORES')
  for i = #offered, 2, -2 do
    count(tonumber(offered[i]))
  end
  for limit in next_limit do
    local place = next_task(limit)
    if not place then
      break
    end
    count(score(line.offered, place))
    table.insert(places, place)
  end
end
return places
