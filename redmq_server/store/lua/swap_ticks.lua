-- Replace a schedule's state, if it is still what the broker saw. Safe to repeat.
--
-- KEYS    the topology's records, the schedules' states
-- ARGV    the schedule's field in both; the state that was seen ('' for none); the new one, or the same only to read
-- Result  the state as it then is: '' for none, and false if the schedule is gone, whose state then goes too

local records, states, field = KEYS[1], KEYS[2], ARGV[1]
if redis.call('HEXISTS', records, field) == 0 then
  if redis.call('HEXISTS', states, field) == 1 then redis.call('HDEL', states, field) end
  return false
end
local state = redis.call('HGET', states, field) or ''
if state ~= ARGV[2] or state == ARGV[3] then return state end
redis.call('HSET', states, field, ARGV[3])
return ARGV[3]
