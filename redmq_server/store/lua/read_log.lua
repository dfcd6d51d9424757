-- The changes to the topology from a version on. Changes nothing.
--
-- KEYS    version, records, log
-- ARGV    the number of the first change wanted
-- Result  the current version, then log entries in order, up to about a megabyte

local reply, size, number = {redis.call('GET', KEYS[1]) or ''}, 0, tonumber(ARGV[1])
while size < 2 ^ 20 do
  local entry = redis.call('HGET', KEYS[3], number)
  if not entry then break end
  reply[#reply + 1], size, number = entry, size + #entry, number + 1
end
return reply
