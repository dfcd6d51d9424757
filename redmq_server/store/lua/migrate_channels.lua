-- Bring some channels from format 1 to format 2. Each changes in one step, and only once.
--
-- Format 2 counts the bytes of delayed messages and knows the longest delay. Those are added up here a page at a time,
-- in fields of the state that format 1 does not have, so a channel with many takes several calls.
--
-- KEYS    each channel's keys
-- Result  the place, from 0, of the first channel that is not done, or -1

local channels, clock, delayed, element = require('channel'), require('clock'), require('delayed'), require('element')

local call = redis.call
local messages_left, bytes_left = 5 * channels.BATCH, 2 * channels.BATCH_BYTES

local function count_delayed(channel)
  local state = channel.state
  while state.counted < state.delayed do
    if messages_left <= 0 or bytes_left <= 0 then return false end
    local item, due = delayed.at(channel, state.counted)
    if not item then break end
    state.counted, state.delayed_bytes = state.counted + 1, state.delayed_bytes + element.body_size(item)
    state.longest_delay = math.max(state.longest_delay, due - clock.now, 1)
    messages_left, bytes_left = messages_left - 1, bytes_left - #item
  end
  return true
end

local function migrate(channel)
  local state = channel.state
  local done = count_delayed(channel)
  if done then
    state.generation, state.dead_lettered, state.born, state.buried, state.counted = state.born, state.buried, 0, 0, 0
    -- A reader had one held list, which is now its list 0.
    local readers = call('HGETALL', channel.readers)
    for i = 1, #readers, 2 do
      call('HSET', channel.readers, readers[i], (string.gsub(readers[i + 1], '^(%S+ %d) ', '%1 0 ')))
    end
  end
  call('HSET', channel.hash, 'state', channels.encode_state(channel))
  return done
end

-- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
call('HDEL', KEYS[2], '')
for at = 1, #KEYS, channels.KEY_COUNT do
  -- A damaged channel is left as it is. A commit on it says what is wrong.
  local ok, channel = pcall(channels.open, at)
  if ok and channel.state.born > 0 and not migrate(channel) then return (at - 1) / channels.KEY_COUNT end
end
return -1
