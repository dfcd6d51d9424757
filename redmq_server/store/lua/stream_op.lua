-- All that one commit does to one stream, in order: readers, requests, appends, retention.
--
-- Messages arrive as they do in a plain channel, with its idempotency, delays and dedupe keys, and are then taken off
-- the channel's tail. No op delivers any: a broker reads them, up to the end that an op has reported.
--
-- Gives  one function, of a `StreamOp` and the commit, that returns the result as JSON

local channels, clock, idempotency = require('channel'), require('clock'), require('idempotency')
local retention, streams = require('stream_retention'), require('stream')

local NONE = {}

local function has_timers(state)
  return state.delayed + state.deduped > 0
end

local function serve_readers(channel, op)
  local results = {}
  for i, reader in ipairs(op.members) do results[i] = require('stream_readers').serve(channel, reader) end
  channel.result.stream.readers = results
end

local function serve_requests(channel, op)
  local result = channel.result
  for _, request in ipairs(op.requests or NONE) do
    if request.type == 'purge' then
      result.purged, channel.has_news = (result.purged or 0) + retention.purge(channel), true
    elseif request.type == 'end_delay' then
      require('delayed_ids').serve(channel, request, require('delayed'))
    end
  end
  for _, name in ipairs(op.delete_cursors or NONE) do
    result.stream.cursors = result.stream.cursors or {}
    result.stream.cursors[name] = require('stream_readers').delete_cursor(channel, name)
  end
end

local function store(channel, op, commit)
  local state, sent = channel.state, 0
  if state.closed == 0 and has_timers(state) then require('timers').run(channel, op, commit) end
  local released = #channel.tail
  for i, append in ipairs(not commit.stale and op.appends or NONE) do
    require('append').store(channel, append, i, op, commit)
    sent = sent + append.count
  end
  if #channel.tail == 0 then return end
  channel.result.stream.verbatim = released == 0 and #channel.tail == sent and not commit.restamp or nil
  streams.add(channel, channel.tail)
  channel.tail, channel.length, channel.has_news = {}, 0, true
  retention.apply(channel)
end

-- A broker that has readers is woken once, and asks to be again with its next op.
local function wake_others(channel, op, commit)
  local stream = channel.stream
  if channel.has_news then
    for node in pairs(stream.waiting) do
      if node ~= commit.node then redis.call('PUBLISH', commit.inbox .. node, op.wake) end
    end
    stream.waiting = {}
  end
  stream.waiting[commit.node] = op.waits
end

local function close(channel, op)
  local stream = channel.stream
  for _, request in ipairs(op.requests or NONE) do
    if request.type == 'close' and not (request.if_empty and stream.next > stream.first) then
      require('closing').close_if_allowed(channel, request)
    end
  end
end

local function report(channel, commit)
  local state, stream, result = channel.state, channel.stream, channel.result
  if state.delayed == 0 then state.delayed_bytes, state.longest_delay, state.indexed = nil, nil, nil end
  local due = retention.next_due(channel) or math.huge
  if has_timers(state) then due = math.min(due, require('timers').next_due(channel) or due) end
  result.due = due < math.huge and math.max(0, due - clock.now) or nil
  result.ready, result.delayed, result.consumers = stream.next - stream.first, state.delayed, state.consumers
  result.closed, result.stream.first, result.stream.next = rawget(state, 'closed'), stream.first, stream.next
  local reply = cjson.encode(result)
  idempotency.save(channel.records, commit, reply, channels.encode_state(channel))
  return {reply}
end

return function(op, commit)
  local records = idempotency.load(KEYS[op.key + 1], op, commit)
  local channel = streams.open(op.key, records.state)
  local state = channel.state
  if state.generation > op.generation then return {'{"gone":true}'} end
  if records.commit and records.commit >= commit.number then return {records.result} end

  channel.records, channel.options, channel.length = records, op.options, 0
  channel.result = {stale = commit.stale, fresh = state.generation == 0 or nil, stream = {}}
  if state.generation < op.generation then state.generation, state.closed = op.generation, nil end
  state.stream, channel.stream.generation = channel.stream, op.generation
  state.delivered, state.acked = state.delivered + (op.delivered or 0), state.acked + (op.acked or 0)
  -- A reader that starts at the first message starts at one that is still to be kept.
  retention.apply(channel)
  if op.members then serve_readers(channel, op) end
  serve_requests(channel, op)
  store(channel, op, commit)
  wake_others(channel, op, commit)
  close(channel, op)
  return report(channel, commit)
end
