-- Gives the ledger's id and its generation. ARGV: an id; if it is the ledger's, the generation rises first.
local id = redis.call('HGET', meta, 'id') or ''
if id ~= '' and id == ARGV[1] then
  return {id, redis.call('HINCRBY', meta, 'generation', 1)}
end
return {id, tonumber(redis.call('HGET', meta, 'generation')) or 0}
