-- Shared by every script.
local meta, leases = 'rekindle:meta', 'rekindle:leases'

local clock = redis.call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

-- A lease has lapsed once a pulse has come after its end, and the ledger has
-- been reachable for a whole term since its last outage. So after an outage,
-- owners get to renew before anyone may take over.
local function lapsed(id, term)
  local ends = tonumber(redis.call('ZSCORE', leases, id))
  local health = redis.call('HMGET', meta, 'pulse', 'resumed')
  local pulse, resumed = tonumber(health[1]) or 0, tonumber(health[2]) or 0
  return ends ~= nil and pulse > ends and pulse > resumed + term
end
