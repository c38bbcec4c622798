-- Changes where an offered task stands. ARGV: its queue, owner, place and rank, and 'recall' or 'leave'.
local line = line_of(ARGV[1])
local owner, place = sets_of(line, ARGV[2]), ARGV[3]
if ARGV[5] == 'recall' then
  recall(line, owner, place, ARGV[4])
elseif score(line.offered, place) then
  leave(line, owner, place)
end
return 0
