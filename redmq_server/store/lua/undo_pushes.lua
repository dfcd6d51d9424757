-- Ends a MULTI that pushed elements ahead of commit.lua, and takes them off again if Redis had forgotten that script.
--
-- KEYS  the hash whose empty field was set with the pushes, and which commit.lua removes first of all; then the lists
-- ARGV  how many elements were pushed onto each

if redis.call('HDEL', KEYS[1], '') == 1 then
  for i, count in ipairs(ARGV) do redis.pcall('LTRIM', KEYS[i + 1], 0, -count - 1) end
end
