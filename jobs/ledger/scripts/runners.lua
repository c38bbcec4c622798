-- Lists the live runners' reports. KEYS: the reports, their expiry times.
local reports = {}
for i, name in ipairs(redis.call('ZRANGE', KEYS[2], now + 1, '+inf', 'BYSCORE')) do
  reports[i] = redis.call('HGET', KEYS[1], name)
end
return reports
