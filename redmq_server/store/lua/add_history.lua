-- Add a sample to the history of rates, and remove those that are too old or too many.
--
-- KEYS    the samples, by time; a hash of their `bytes`, and of the time up to which some were `trimmed`
-- ARGV    the sample; its time; the earliest time to keep; the most bytes to keep
-- Result  the bytes kept

local samples, totals = KEYS[1], KEYS[2]
local earliest, most = tonumber(ARGV[3]), tonumber(ARGV[4])
local size = redis.call('HINCRBY', totals, 'bytes', redis.call('ZADD', samples, ARGV[2], ARGV[1]) * #ARGV[1])
for _ = 1, math.min(1000, redis.call('ZCARD', samples) - 1) do
  local oldest, time = unpack(redis.call('ZRANGE', samples, 0, 0, 'WITHSCORES'))
  if size <= most and tonumber(time) >= earliest then break end
  redis.call('ZREMRANGEBYRANK', samples, 0, 0)
  redis.call('HSET', totals, 'trimmed', time)
  size = redis.call('HINCRBY', totals, 'bytes', -#oldest)
end
return size
