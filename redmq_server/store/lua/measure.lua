-- How much of Redis's memory some keys take, as Redis estimates it. Changes nothing.
--
-- KEYS    the keys
-- Result  their bytes together

local size = 0
for _, key in ipairs(KEYS) do size = size + (redis.call('MEMORY', 'USAGE', key) or 0) end
return size
