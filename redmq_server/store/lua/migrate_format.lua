-- Move the stored format on a step, if it is where the caller thinks and no broker has renewed its lease since.
--
-- KEYS    leases, topology version, format
-- ARGV    the format expected, or '' only to look; the new one; then each broker and the lease that was seen
-- Result  the format now, or '' in a new Redis; every lease

local format, leases = redis.call('GET', KEYS[3]) or '', redis.call('HGETALL', KEYS[1])
local seen, unchanged = {}, format == ARGV[1] and format ~= ''
for i = 3, #ARGV, 2 do seen[ARGV[i]] = ARGV[i + 1] end
for i = 1, #leases, 2 do unchanged = unchanged and seen[leases[i]] == leases[i + 1] end
if not unchanged then return {format, leases} end
-- First, because a script whose first write shrinks memory may run past maxmemory.
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[3], ARGV[2])
return {ARGV[2], {}}
