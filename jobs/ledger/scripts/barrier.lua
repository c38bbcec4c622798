-- Counts one write in this primary's history, so that a WAIT after it covers all before it.
-- Returns the ledger's id, the history, its count, the replicas that are connected and those
-- of them that answer, and how many writes the data holds of the history in ARGV.
local info = redis.call('INFO', 'replication')
local history = string.match(info, 'master_replid:(%x+)')
local answering = 0
for lag in string.gmatch(info, 'state=online,offset=%d+,lag=(%d+)') do
  if tonumber(lag) <= 2 then -- seconds; a replica reports every second
    answering = answering + 1
  end
end
local writes = redis.call('HINCRBY', meta, 'writes:' .. history, 1)
local stored = redis.call('HMGET', meta, 'id', 'writes:' .. ARGV[1])
return {stored[1] or '', history, writes, tonumber(string.match(info, 'connected_slaves:(%d+)')), answering, tonumber(stored[2]) or 0}
