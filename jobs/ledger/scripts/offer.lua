-- Changes where an offered task stands, if it is as it was read. KEYS: its hash.
-- ARGV: its revision, queue, owner, place, rank and memory, and 'recall' or 'leave'.
local line = line_of(ARGV[2])
local owner, place = sets_of(line, ARGV[3]), ARGV[4]
if redis.call('HGET', KEYS[1], 'rev') ~= ARGV[1] then
  return 0
elseif ARGV[7] == 'recall' then
  recall(line, owner, place, ARGV[5])
  add(line, owner, place, ARGV[5], ARGV[6]) -- if its offer was not counted
elseif score(line.offered, place) then
  leave(line, owner, place)
end
return 0
