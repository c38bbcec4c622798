-- Offers tasks from a line until they would fill the runners' room, and gives their places.
-- ARGV: the queue, and the fields of a Room.
local line = line_of(ARGV[1])
local slots, memory, fits, largest, cap = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])

-- An owner's oldest task goes next once it has been passed over so often.
local most_passes = 20
-- So many of an owner's tasks are tried in order, before the smallest is.
local search = 32

-- Gives an owner's next task that needs no more than limit, and whether a higher priority may recall it.
local function choose(owner, limit)
  local function small_enough(place)
    return score(owner.by_memory, place) <= limit
  end
  local function first_in(set)
    for _, place in ipairs(redis.call('ZRANGE', set, 0, search - 1)) do
      if small_enough(place) then
        return place
      end
    end
  end
  local smallest = redis.call('ZRANGE', owner.by_memory, 0, 0)[1]
  if not small_enough(smallest) then
    return nil
  end
  local best = first_in(owner.by_rank) or smallest
  local oldest = first_in(owner.by_age) or best
  if best ~= oldest and redis.call('HINCRBY', line.passed, owner.name, 1) <= most_passes then
    return best, true
  end
  redis.call('HDEL', line.passed, owner.name)
  return oldest, best == oldest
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

-- One task that fits nowhere just now is offered in its turn, so that a runner makes room
-- for it. Meanwhile it takes none, and smaller ones pass it.
local limit = largest
local function count(needs)
  if needs > fits then
    limit = fits
  else
    slots, memory = slots - 1, memory - needs
  end
end

local places = {}
if redis.call('EXISTS', line.turns) == 1 then
  local offers = redis.call('ZRANGE', line.offered, 0, -1, 'WITHSCORES')
  for i = 2, #offers, 2 do
    count(tonumber(offers[i]))
  end
  while slots > 0 and memory > 0 do
    local place = next_task(limit)
    if not place then
      break
    end
    count(score(line.offered, place))
    table.insert(places, place)
  end
end
return places
