-- A channel's keys and counters. The other files pass around the table that `open` returns.
--
-- Needs  the channel's keys in KEYS, in the order of store/keys.py
-- Gives  open, encode_state, ready, extend, available, free_group, call_all, push_all, push_tail, and the bounds of one batch

local channels = {
  KEY_COUNT = 18,
  -- The most messages, and bytes, that one transition moves one by one, so that Redis never stalls.
  BATCH = 1000,
  BATCH_BYTES = 2 ^ 23,
}

local call = redis.call
-- Counters that are zero are left out, which keeps the state of a plain channel short.
local ZERO_BY_DEFAULT = {__index = function() return 0 end}

local EXTRA_KEYS = {'groups', 'working', 'blocked', 'blocked_order', 'blocked_expiry', 'delayed_ids', 'segments', 'archived'}

-- `saved` is the hash's `state` field, where the caller has read it already. A `narrow` caller has no extra keys.
function channels.open(at, saved, narrow)
  if saved == nil then saved = call('HGET', KEYS[at + 1], 'state') end
  local channel = {
    list = KEYS[at], hash = KEYS[at + 1], readers = KEYS[at + 2],
    ranked = KEYS[at + 3], expiry = KEYS[at + 4], arrived = KEYS[at + 5],
    delayed = KEYS[at + 6], dedupe = KEYS[at + 7], outbox = KEYS[at + 8], back = KEYS[at + 9],
    state = setmetatable(saved and cjson.decode(saved) or {}, ZERO_BY_DEFAULT),
    -- Counted, not remembered, because a plain Redis client may pop the list.
    length = call('LLEN', KEYS[at]),
    -- The end of the list, from `tail[tail_start]` on. What a reader takes in the same commit is never pushed.
    tail = {}, tail_start = 1,
  }
  for i = 1, narrow and 0 or #EXTRA_KEYS do channel[EXTRA_KEYS[i]] = KEYS[at + channels.KEY_COUNT - #EXTRA_KEYS + i - 1] end
  return channel
end

function channels.encode_state(channel)
  local state = channel.state
  for name, value in pairs(state) do
    if value == 0 then state[name] = nil end
  end
  return cjson.encode(state)
end

-- `away` counts those that are in the archive or behind it. archived.lua has the layout.
function channels.ready(channel)
  return channel.length + channel.state.ranked + channel.state.away
end

-- Count new plain messages. Returns the table to add them to, unless they have been pushed.
function channels.extend(channel, count)
  local state = channel.state
  state.pushed = state.pushed + count
  if state.split == 0 then
    channel.length = channel.length + count
    return channel.tail
  end
  state.behind, state.away, channel.late = state.behind + count, state.away + count, channel.late or {}
  return channel.late
end

-- How many of those a pause or a rate lets this op deliver.
function channels.available(channel)
  local count = channels.ready(channel)
  return channel.allowance and math.min(count, channel.allowance) or count
end

-- The first message of this group, if there is one, has left the channel. groups.lua then makes the next one ready.
function channels.free_group(channel, name)
  channel.freed = channel.freed or {}
  channel.freed[#channel.freed + 1] = name
end

-- One command on any number of values, or pairs of them. Returns its replies, if they are a list.
function channels.call_all(command, key, values)
  local replies = {}
  for from = 1, #values, 4000 do
    local reply = call(command, key, unpack(values, from, math.min(from + 3999, #values)))
    if #values <= 4000 then return reply end
    for _, each in ipairs(type(reply) == 'table' and reply or {}) do replies[#replies + 1] = each end
  end
  return replies
end

-- Lua's unpack fails at 8,000 values.
function channels.push_all(key, values, first, last)
  for from = first, last, 4000 do
    call('RPUSH', key, unpack(values, from, math.min(from + 3999, last)))
  end
end

function channels.push_tail(channel)
  if channel.late then
    channels.push_all(channel.back, channel.late, 1, #channel.late)
    channel.late = nil
  end
  if #channel.tail == 0 then return end
  channels.push_all(channel.list, channel.tail, channel.tail_start, #channel.tail)
  channel.tail, channel.tail_start = {}, 1
end

return channels
