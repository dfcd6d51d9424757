-- Change the topology, if it is still at the version that the change was decided on. Safe to repeat.
--
-- KEYS    version, records, log
-- ARGV    the expected version; the new one; its number; the log entry; how many entries the log keeps;
--         the pubsub channel and notice for other brokers; then a field and value for each record ('' removes it)
-- Result  1 if the change is in force

local version, records, log = KEYS[1], KEYS[2], KEYS[3]
local number = tonumber(ARGV[3])
if (redis.call('GET', version) or '') ~= ARGV[1] then
  return redis.call('HGET', log, number) == ARGV[4] and 1 or 0
end
-- First, because a script whose first write shrinks memory may run past maxmemory. Readers must be able to start.
redis.call('HDEL', log, number - ARGV[5])
redis.call('HSET', log, number, ARGV[4])
redis.call('SET', version, ARGV[2])
for i = 8, #ARGV, 2 do
  if ARGV[i + 1] == '' then redis.call('HDEL', records, ARGV[i]) else redis.call('HSET', records, ARGV[i], ARGV[i + 1]) end
end
redis.call('PUBLISH', ARGV[6], ARGV[7])
return 1
