-- Runs commands if a task is as it was read, and replies with the outcome, the time,
-- whether the task was offered at once, and whether a scheduler now has something to do.
-- KEYS: its hash, a set whose size is capped, the hash of a record that it takes from, and its owner's tasks in line.
-- ARGV: its id, the ledger's id and the revision as read, the term of a lease that must have
-- lapsed, the cap, and the term of a new lease (each of them or 0), its owner, what its work
-- message adds to its spec (0 if it has none), the other record's revision as read (or ''),
-- its place if it must not be in line (or ''), then each command as a count and its words.
local id, ledger, rev = ARGV[1], ARGV[2], ARGV[3]
local term, cap, new_term = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local owner, work_overhead = ARGV[7], tonumber(ARGV[8])

if (redis.call('HGET', KEYS[1], 'rev') or '') ~= rev or (redis.call('HGET', meta, 'id') or '') ~= ledger then
  return {'stale', micros}
end
if ARGV[9] ~= '' and redis.call('HGET', KEYS[3], 'rev') ~= ARGV[9] then
  return {'stale', micros}
end
-- A renewal leaves the revision alone, so a takeover has to look again.
if term > 0 and not lapsed(id, term) then
  return {'stale', micros}
end
if cap > 0 and redis.call('ZCARD', KEYS[2]) >= cap then
  return {'capped', micros}
end
if ARGV[10] ~= '' and score(KEYS[4], ARGV[10]) then
  return {'in line', micros}
end

if new_term > 0 then
  redis.call('ZADD', leases, now + new_term, id)
end

-- These are commands too, beside Redis's own.
local ours, offered, to_schedule = {}, false, false

function ours.JOIN(queue, place, rank, memory, room)
  local line = line_of(queue)
  offered = join(line, sets_of(line, owner), place, tonumber(rank), memory, tonumber(room))
  to_schedule = to_schedule or not offered
end

function ours.LEAVE(queue, place)
  local line = line_of(queue)
  leave(line, sets_of(line, owner), place)
  to_schedule = to_schedule or redis.call('EXISTS', line.turns) == 1
end

function ours.POKE(target)
  redis.call('ZADD', 'rekindle:poked', micros, target)
  to_schedule = true
end

-- Pokes the records in an index, up to a rank. A mark may follow each id.
function ours.POKEALL(index, last, mark)
  for _, place in ipairs(redis.call('ZRANGE', index, 0, last)) do
    ours.POKE(string.match(place, '%.(.*)') .. (mark or ''))
  end
end

local i = 11
while i <= #ARGV do
  local count = tonumber(ARGV[i])
  if ours[ARGV[i + 1]] then
    ours[ARGV[i + 1]](unpack(ARGV, i + 2, i + count))
  else
    redis.call(unpack(ARGV, i + 1, i + count))
  end
  i = i + count + 1
end

-- Whole KiB, so that most changes leave the figures alone. One more is for its place in the indexes.
local spec = redis.call('HSTRLEN', KEYS[1], 'spec')
local size = spec + (tonumber(redis.call('HGET', KEYS[1], 'signal_bytes')) or 0)
for _, field in ipairs({'record', 'submitted', 'state', 'result', 'traffic'}) do
  size = size + redis.call('HSTRLEN', KEYS[1], field)
end
charge('ledger', id, owner, size > 0 and (math.ceil(size / 1024) + 1) * 1024 or 0)
charge('queue', id, owner, work_overhead > 0 and spec + work_overhead or 0)
return {'done', micros, offered and 1 or 0, to_schedule and 1 or 0}
