-- A channel's keys and counters. The other files pass around the table that `open` returns.
--
-- Needs  the channel's keys in KEYS, in the order of store/keys.py
-- Gives  open, encode_state, ready, push_all, push_tail, and the bounds of one batch

local channels = {
  KEY_COUNT = 9,
  -- The most messages, and bytes, that one transition moves one by one, so that Redis never stalls.
  BATCH = 1000,
  BATCH_BYTES = 2 ^ 23,
}

local call = redis.call
-- Counters that are zero are left out, which keeps the state of a plain channel short.
local ZERO_BY_DEFAULT = {__index = function() return 0 end}

-- `saved` is the hash's `state` field, where the caller has read it already.
function channels.open(at, saved)
  if saved == nil then saved = call('HGET', KEYS[at + 1], 'state') end
  return {
    list = KEYS[at], hash = KEYS[at + 1], readers = KEYS[at + 2],
    ranked = KEYS[at + 3], expiry = KEYS[at + 4], arrived = KEYS[at + 5],
    delayed = KEYS[at + 6], dedupe = KEYS[at + 7], outbox = KEYS[at + 8],
    state = setmetatable(saved and cjson.decode(saved) or {}, ZERO_BY_DEFAULT),
    -- Counted, not remembered, because a plain Redis client may pop the list.
    length = call('LLEN', KEYS[at]),
    -- The end of the list, from `tail[tail_start]` on. What a reader takes in the same commit is never pushed.
    tail = {}, tail_start = 1,
  }
end

function channels.encode_state(channel)
  local state = channel.state
  for name, value in pairs(state) do
    if value == 0 then state[name] = nil end
  end
  return cjson.encode(state)
end

function channels.ready(channel)
  return channel.length + channel.state.ranked
end

-- Lua's unpack fails at 8,000 values.
function channels.push_all(key, values, first, last)
  for from = first, last, 4000 do
    call('RPUSH', key, unpack(values, from, math.min(from + 3999, last)))
  end
end

function channels.push_tail(channel)
  if #channel.tail == 0 then return end
  channels.push_all(channel.list, channel.tail, channel.tail_start, #channel.tail)
  channel.tail, channel.tail_start = {}, 1
end

return channels
