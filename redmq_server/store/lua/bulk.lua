-- Giving a reader many messages with no body passing through Lua or the append-only file.
--
-- The front of the list becomes a new held list. The broker has the bodies that it pushed in this commit, and reads
-- the `older` ones from that list with a command of its own, behind the script.
--
-- Gives  one function, which gives a reader up to `count` messages and returns their number and about their bytes

local channels, held = require('channel'), require('held')

local call, min = redis.call, math.min

return function(channel, reader, count, budget)
  local state, result = channel.state, reader.result
  -- Whatever this commit added behind the accepted messages would be taken for them.
  local length = channel.accepted > 0 and channel.length - #channel.tail or channel.length
  if channel.accepted == 0 then channels.push_tail(channel) end
  count = min(count, length, math.max(1, math.floor(budget / math.max(1, state.largest))))
  local key = held.start(reader)
  if count == length then
    call('RENAME', channel.list, key)
  else
    -- SORT is in the ACL category @dangerous, so it is often denied. The bodies then pass through here after all.
    if type(redis.pcall('SORT', channel.list, 'BY', 'nosort', 'LIMIT', 0, count, 'STORE', key)) ~= 'number' then
      channels.push_all(key, call('LRANGE', channel.list, 0, count - 1), 1, count)
    end
    call('LTRIM', channel.list, count, -1)
  end
  -- Of the accepted messages, those that are left are the last of the list.
  local left = min(channel.accepted, length)
  result.older, result.own_from = min(count, length - left), channel.accepted - left
  if result.older > (reader.fetch or 0) then reader.taken = call('LRANGE', key, 0, result.older - 1) end
  local bytes = math.floor(state.bytes * count / channels.ready(channel))
  -- The broker sees the bodies, and corrects this in its next op.
  result.estimate = count < channels.ready(channel) and bytes or nil
  channel.length, state.bytes, result.took = channel.length - count, state.bytes - bytes, count
  return count, bytes + count * 100
end
