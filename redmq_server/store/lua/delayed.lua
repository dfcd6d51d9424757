-- The messages that wait for a time. Each is a member of `delayed`, scored by that time.
--
-- Gives  add, at, remove_first

local clock, element = require('clock'), require('element')

local delayed = {}

-- The digits before each element, which keep messages with the same due time in order.
local SERIAL = 16

function delayed.add(channel, item, due)
  local state = channel.state
  if state.delayed == 0 or state.longest_delay > 0 then
    state.longest_delay = math.max(state.longest_delay, due - clock.now, 1)
  end
  state.serial, state.delayed = state.serial + 1, state.delayed + 1
  state.delayed_bytes = state.delayed_bytes + element.body_size(item)
  redis.call('ZADD', channel.delayed, due, string.format('%016.0f', state.serial) .. item)
end

-- The element that is due in this place, counting from 0, and its due time.
function delayed.at(channel, rank)
  local found = redis.call('ZRANGE', channel.delayed, rank, rank, 'WITHSCORES')
  return found[1] and string.sub(found[1], SERIAL + 1), tonumber(found[2])
end

function delayed.remove_first(channel, item)
  local state = channel.state
  redis.call('ZREMRANGEBYRANK', channel.delayed, 0, 0)
  state.delayed, state.delayed_bytes = state.delayed - 1, math.max(0, state.delayed_bytes - element.body_size(item))
  return item
end

return delayed
