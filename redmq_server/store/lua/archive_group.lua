-- What a group of brokers has agreed about its archive.
--
-- KEYS    the control record
-- ARGV    fields and values to set, where a field is not set yet. A field that starts with '=' is set in any case,
--         and with no value it is removed.
-- Result  Redis's time, then every field and value

local key, call = KEYS[1], redis.call

-- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
if ARGV[1] then call('HDEL', key, '') end
for i = 1, #ARGV, 2 do
  local forced = string.match(ARGV[i], '^=(.*)')
  if forced and ARGV[i + 1] == '' then
    call('HDEL', key, forced)
  else
    call(forced and 'HSET' or 'HSETNX', key, forced or ARGV[i], ARGV[i + 1])
  end
end
return {require('clock').now, unpack(call('HGETALL', key))}
