-- The messages that wait for a time. Each is a member of `delayed`, scored by that time.
--
-- One that was sent with a delay joins its group when it is due. One that a reader has held is still its group's first.
--
-- Gives  add, at, remove, remove_first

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
  local member = string.format('%016.0f', state.serial) .. item
  redis.call('ZADD', channel.delayed, due, member)
  if state.indexed ~= 0 then require('delayed_ids').add(channel, member, due) end
end

-- The element that is due in this place, counting from 0, and its due time.
function delayed.at(channel, rank)
  local found = redis.call('ZRANGE', channel.delayed, rank, rank, 'WITHSCORES')
  return found[1] and string.sub(found[1], SERIAL + 1), tonumber(found[2])
end

-- Remove and return the element in this place. `item` is that element, where the caller has it.
function delayed.remove(channel, rank, item)
  local state = channel.state
  if state.indexed ~= 0 or not item then
    local member, due = unpack(redis.call('ZRANGE', channel.delayed, rank, rank, 'WITHSCORES'))
    item = string.sub(member, SERIAL + 1)
    if state.indexed ~= 0 then require('delayed_ids').remove(channel, member, tonumber(due)) end
  end
  redis.call('ZREMRANGEBYRANK', channel.delayed, rank, rank)
  state.delayed, state.delayed_bytes = state.delayed - 1, math.max(0, state.delayed_bytes - element.body_size(item))
  return item
end

-- For a caller that makes a dead letter of it, which must not free a group that it has yet to join.
function delayed.remove_first(channel, item)
  delayed.remove(channel, 0, item)
  return element.is_redelivered(item) and item or element.ungrouped(item)
end

return delayed
