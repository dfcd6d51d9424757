-- All that one commit does to one plain channel, in order: requests, readers, timers, appends, deliveries.
--
-- Gives  one function, of a `ChannelOp` and the commit, that returns the result as JSON and then what each reader took

local channels, clock, idempotency = require('channel'), require('clock'), require('idempotency')
local appends, closing, dispatch = require('append'), require('closing'), require('dispatch')
local outbox, readers, timers = require('outbox'), require('readers'), require('timers')

local NONE = {}

local function answer_again(op, saved)
  local reply = {saved}
  for i, result in ipairs(cjson.decode(saved).readers or NONE) do
    if result.took then reply[#reply + 1] = redis.call('LRANGE', KEYS[op.readers[i].key], -result.took, -1) end
  end
  return reply
end

local function serve_readers(channel, op, commit)
  local results = {}
  for i, reader in ipairs(op.readers) do
    if readers.serve(channel, reader, commit) then
      table.insert(channel.present, reader)
      if reader.pick then dispatch.pick(channel, reader) end
    end
    results[i] = reader.result
  end
  channel.result.readers = results
end

local function serve_request(channel, request)
  if request.type == 'purge' then
    channel.result.purged = (channel.result.purged or 0) + closing.purge(channel)
  elseif request.type == 'use' and channel.options.expires then
    channel.state.used = clock.now
  elseif request.type == 'pin' then
    channel.result.routes = outbox.pin(channel, request)
  elseif request.type == 'forget' then
    outbox.forget(channel, request)
  end
end

-- Plain Redis clients come and go uncounted, and figures about a set of messages end with its last.
local function correct_counters(channel)
  local state = channel.state
  if channels.ready(channel) == 0 then
    state.bytes, state.largest, state.corrected = nil, nil, nil
  elseif state.bytes < 0 then
    state.bytes = nil
  end
  if state.ranked == 0 then state.longest_ttl = nil end
  if state.delayed == 0 then state.delayed_bytes, state.longest_delay = nil, nil end
end

local function report(channel, commit)
  local state, result, reply = channel.state, channel.result, {false}
  local due = timers.next_due(channel)
  result.due = due and math.max(0, due - clock.now)
  result.ready, result.delayed, result.consumers = channels.ready(channel), state.delayed, state.consumers
  result.active, result.closed = rawget(state, 'active'), rawget(state, 'closed')
  result.outbox = outbox.length(channel) > 0 or nil
  for _, reader in ipairs(channel.present) do
    readers.save(channel, reader)
    reply[#reply + 1] = reader.taken
  end
  reply[1] = cjson.encode(result)
  channels.save(channel)
  idempotency.write_commit(channel.hash, commit, reply[1])
  return reply
end

return function(op, commit)
  local channel = channels.open(op.key)
  local state = channel.state
  if state.born > op.generation then return {cjson.encode({gone = true})} end
  local applied, saved = idempotency.read_commit(channel.hash, commit)
  if applied == commit.number then return answer_again(op, saved) end
  -- A copy that an abandoned connection delivered late. Nobody reads its answer.
  if applied and applied > commit.number then return {'{}'} end

  channel.options, channel.result = op.options, {stale = commit.stale, fresh = state.born == 0 or nil}
  channel.present, channel.dispatched_bytes, channel.satisfied = {}, 0, 0
  -- A later channel of the same name is not closed by what an earlier one left behind.
  if state.born < op.generation then state.born, state.closed = op.generation, nil end
  if op.options.expires and (op.readers or state.used == 0) then state.used = clock.now end
  if not op.options.single_active then state.active = nil end
  if op.readers then serve_readers(channel, op, commit) end
  for _, request in ipairs(op.requests or NONE) do serve_request(channel, request) end
  correct_counters(channel)
  -- Expiry comes before arrivals, so that a TTL of 0 still reaches a reader that is waiting.
  if state.closed == 0 then timers.run(channel, op, commit) end
  -- A channel that is about to go of its own accord takes no message down with it that it has not confirmed yet.
  closing.close_if_abandoned(channel, commit)
  local arrived, arrived_bytes = 0, 0
  for i, append in ipairs(not commit.stale and op.appends or NONE) do
    appends.store(channel, append, i, op, commit)
    arrived, arrived_bytes = arrived + append.count, arrived_bytes + append.bytes
  end
  dispatch.deliver(channel, op, commit)
  channels.push_tail(channel)
  appends.drop_overflow(channel, arrived, arrived_bytes)
  dispatch.wait_and_wake(channel, op, commit)
  for _, request in ipairs(op.requests or NONE) do
    if request.type == 'close' then closing.close_if_allowed(channel, request) end
  end
  correct_counters(channel)
  return report(channel, commit)
end
