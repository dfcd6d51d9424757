-- A channel's keys and counters. store/keys.py declares the keys in this order.

local call = redis.call
local CHANNEL_KEYS = 9
-- The most messages that one transition moves one by one, so that Redis never stalls.
local BATCH = 1000
-- The digits before each element in `delayed`, which keep messages with the same due time in order.
local SERIAL = 16

local time = call('TIME')
local now = time[1] * 1000 + floor(time[2] / 1000)

local function open_channel(at)
  local channel = {
    list = KEYS[at], marks = KEYS[at + 1], readers = KEYS[at + 2],
    ranked = KEYS[at + 3], expiry = KEYS[at + 4], arrived = KEYS[at + 5],
    delayed = KEYS[at + 6], dedupe = KEYS[at + 7], outbox = KEYS[at + 8],
  }
  local saved = call('HGET', channel.marks, 'state')
  -- Counters that are zero are left out, which keeps the state of a plain channel short.
  channel.state = setmetatable(saved and cjson.decode(saved) or {}, {__index = function() return 0 end})
  -- Counted, not remembered, because a plain Redis client may pop the list.
  channel.length = call('LLEN', channel.list)
  -- The end of the list, from `unpushed[first_unpushed]` on. What a reader takes in the same step never goes there.
  channel.unpushed, channel.first_unpushed = {}, 1
  return channel
end

local function ready(channel)
  return channel.length + channel.state.ranked
end

-- Lua's unpack fails at 8,000 values.
local function push_all(key, values, first, last)
  for from = first, last, 4000 do
    call('RPUSH', key, unpack(values, from, min(from + 3999, last)))
  end
end

local function push_unpushed(channel)
  if #channel.unpushed == 0 then return end
  push_all(channel.list, channel.unpushed, channel.first_unpushed, #channel.unpushed)
  channel.unpushed, channel.first_unpushed = {}, 1
end

local function first_score(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end
