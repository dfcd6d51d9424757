-- A page of the topology's records. Changes nothing.
--
-- KEYS    version, records, log
-- ARGV    the cursor
-- Result  the current version; the next cursor; fields and values

local page = redis.call('HSCAN', KEYS[2], ARGV[1], 'COUNT', 1000)
return {redis.call('GET', KEYS[1]) or '', page[1], page[2]}
