-- Count what is in some channels. Changes nothing.
--
-- KEYS    each channel's keys
-- ARGV    1 to list the readers too
-- Result  for each channel, JSON: see `QueueStats` in model/stats.py

local channels, clock, element = require('channel'), require('clock'), require('element')
local ready = require('ready')

local function count(at)
  local channel = channels.open(at)
  local state, oldest = channel.state, ready.find_oldest(channel)
  if state.blocked > 0 and require('blocked').is_oldest(channel, oldest) then
    oldest = select(2, require('blocked').oldest(channel))
  end
  local readers = ARGV[1] == '1' and redis.call('HKEYS', channel.readers) or {}
  local stats = {
    ready = channels.ready(channel) + state.blocked, in_flight = state.held, delayed = state.delayed,
    bytes = state.bytes + state.blocked_bytes, groups = state.groups, blocked = state.blocked, paused = state.paused ~= 0,
    consumers = state.consumers, outbox = require('outbox').length(channel),
    age = oldest and math.max(0, clock.now - element.stored_at(oldest)) / 1000 or nil,
    received = state.received, delivered = state.delivered, acked = state.acked,
    dead_lettered = state.dead_lettered, dropped = state.dropped,
    timed = state.delayed + state.ranked + state.deduped + state.expiring + state.split > 0, closed = state.closed ~= 0,
    archived = state.archive ~= 0 and state.archive.count or nil, archived_bytes = state.archive ~= 0 and state.archive.bytes or nil,
    readers = #readers > 0 and readers or nil,
  }
  if state.stream ~= 0 then require('stream').count(channel, stats) end
  return cjson.encode(stats)
end

local replies = {}
for at = 1, #KEYS, channels.KEY_COUNT do
  -- A damaged channel counts as empty, so that it stops no sweep or listing. A commit on it says what is wrong.
  local ok, stats = pcall(count, at)
  replies[#replies + 1] = ok and stats or '{}'
end
return replies
