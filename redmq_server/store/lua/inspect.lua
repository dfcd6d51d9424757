-- Count what is in some channels. Changes nothing.
--
-- KEYS    each channel's keys
-- ARGV    1 to list the readers too
-- Result  for each channel, JSON: see `Census` in store/browse.py

local function count(at)
  local channel = open_channel(at)
  local state, oldest = channel.state, find_oldest(channel)
  local readers = ARGV[1] == '1' and call('HKEYS', channel.readers) or {}
  return cjson.encode({
    ready = ready(channel), in_flight = state.held, delayed = state.delayed, bytes = state.bytes,
    consumers = state.consumers, outbox = state.buried - state.forwarded,
    age = oldest and max(0, now - stored_at(oldest)) / 1000 or nil,
    received = state.received, delivered = state.delivered, acked = state.acked,
    dead_lettered = state.buried, dropped = state.dropped,
    timed = state.delayed + state.ranked + state.deduped > 0,
    readers = #readers > 0 and readers or nil,
  })
end

local replies = {}
for at = 1, #KEYS, CHANNEL_KEYS do
  -- A damaged channel counts as empty, so that it stops no sweep or listing. A commit on it says what is wrong.
  local ok, census = pcall(count, at)
  replies[#replies + 1] = ok and census or '{}'
end
return replies
