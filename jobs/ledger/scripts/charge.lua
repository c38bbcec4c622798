-- Sets what one item takes up in a store. ARGV: the store, the item, its owner, its size.
-- The item itself takes space in Redis, which counts towards its owner's share of that.
local overhead, owners = 256, 'rekindle:usage:ledger'
local before = redis.call('HGET', 'rekindle:usage:' .. ARGV[1] .. ':items', ARGV[2])
if before then
  tally(owners, string.match(before, ' (.*)'), -overhead)
end
if tonumber(ARGV[4]) > 0 then
  tally(owners, ARGV[3], overhead)
end
charge(ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]))
return 0
