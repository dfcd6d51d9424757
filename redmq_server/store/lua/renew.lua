-- Renew a broker's lease, and revoke those of others that have not changed since they were last seen.
--
-- KEYS    leases, topology version, format
-- ARGV    this broker; its new lease ('' gives it up); 1 to join; the storage format; then each broker to revoke and its lease
-- Result  the storage format; 1 if the lease was still held; the time; the topology version; every lease

local leases = KEYS[1]
-- First, because a script whose first write shrinks memory may run past maxmemory.
redis.call('HDEL', leases, '')
redis.call('SETNX', KEYS[3], ARGV[4])
local format = redis.call('GET', KEYS[3])
local held = format == ARGV[4] and (ARGV[3] == '1' or redis.call('HEXISTS', leases, ARGV[1]) == 1)
if ARGV[2] == '' then
  redis.call('HDEL', leases, ARGV[1])
  -- A broker may leave in any format. One that was refused its start leaves too, and an error here would hide why.
  format = ARGV[4]
elseif held then
  redis.call('HSET', leases, ARGV[1], ARGV[2])
  for i = 5, #ARGV, 2 do
    if redis.call('HGET', leases, ARGV[i]) == ARGV[i + 1] then redis.call('HDEL', leases, ARGV[i]) end
  end
end
return {format, held and 1 or 0, redis.call('TIME'), redis.call('GET', KEYS[2]) or '', redis.call('HGETALL', leases)}
