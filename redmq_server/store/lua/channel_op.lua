-- All that one commit does to one plain channel, in order: readers, requests, timers, groups, appends, deliveries.
--
-- A module is set up only when it is first required, so a channel pays for no feature that it does not use.
--
-- Gives  one function, of a `ChannelOp` and the commit, that returns the result as JSON and then, for each reader that
--        took messages, those of them that its broker cannot get otherwise

local channels, clock, idempotency = require('channel'), require('clock'), require('idempotency')
local dispatch = require('dispatch')

local NONE = {}

local function answer_again(op, saved)
  local reply = {saved}
  for i, result in ipairs(cjson.decode(saved).readers or NONE) do
    if result.took then
      reply[1] = '{"repeated":true,' .. string.sub(saved, 2)
      local reader = {key = op.readers[i].key, lists = result.lists or '0'}
      reply[#reply + 1] = redis.call('LRANGE', require('held').last_key(reader), -result.took, -1)
    end
  end
  return reply
end

-- The reply to an op that must change nothing, or nil.
local function refuse(channel, op, commit)
  local applied = channel.records.commit
  if channel.state.generation > op.generation then return {'{"gone":true}'} end
  if applied == commit.number then return answer_again(op, channel.records.result) end
  -- A copy that an abandoned connection delivered late. Nobody reads its answer.
  if applied and applied > commit.number then return {'{}'} end
end

local function serve_readers(channel, op, commit)
  local readers, results = require('readers'), {}
  for i, reader in ipairs(op.readers) do
    if readers.serve(channel, reader, commit) then
      channel.present[#channel.present + 1] = reader
      if reader.pick then dispatch.pick(channel, reader) end
    end
    results[i] = reader.result
  end
  channel.result.readers = results
end

local function serve_request(channel, request)
  if request.type == 'purge' then
    channel.result.purged = (channel.result.purged or 0) + require('closing').purge(channel)
  elseif request.type == 'use' and channel.options.expires then
    channel.state.used = clock.now
  elseif request.type == 'pin' then
    channel.result.routes = require('outbox').pin(channel, request)
  elseif request.type == 'forget' then
    require('outbox').forget(channel, request)
  elseif request.type == 'pause' then
    channel.state.paused = request.paused and 1 or nil
  elseif request.type == 'end_delay' then
    require('delayed_ids').serve(channel, request, require('delayed'))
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
  if state.delayed == 0 then state.delayed_bytes, state.longest_delay, state.indexed = nil, nil, nil end
end

local function has_timers(channel)
  local state = channel.state
  if channel.lacks_keys then return false end
  return channel.options.ttl or channel.options.expires or state.ranked + state.delayed + state.deduped + state.expiring > 0
end

local function earlier(time, other)
  return time and other and math.min(time, other) or time or other
end

local function next_due(channel, commit)
  local due = has_timers(channel) and require('timers').next_due(channel)
  if channel.allowance then due = earlier(due, require('pacing').next_due(channel)) end
  if channel.state.suspended ~= 0 then due = earlier(due, require('suspension').check(channel, commit)) end
  return due
end

-- Returns whether some group's next message has become ready.
local function move_groups_on(channel)
  return channel.state.groups > 0 and not channel.lacks_keys and require('groups').move_on(channel) > 0
end

local function report(channel, commit)
  local state, result, reply = channel.state, channel.result, {false}
  local due, ready = next_due(channel, commit), channels.ready(channel) + state.blocked
  result.due, result.ready = due and math.max(0, due - clock.now) or nil, ready > 0 and ready or nil
  if channel.allowance or state.blocked > 0 then result.withheld = ready - channels.available(channel) end
  result.grouped = state.groups > 0 or nil
  result.delayed = state.delayed > 0 and state.delayed or nil
  result.consumers, result.active, result.closed = rawget(state, 'consumers'), rawget(state, 'active'), rawget(state, 'closed')
  result.outbox = state.dead_lettered + state.renumbered > state.forwarded or nil
  if state.archive ~= 0 then require('gap').report(channel) end
  for _, reader in ipairs(channel.present) do
    require('readers').save(channel, reader)
    if reader.result.took then reply[#reply + 1] = reader.taken or NONE end
  end
  reply[1] = cjson.encode(result)
  idempotency.save(channel.records, commit, reply[1], channels.encode_state(channel))
  return reply
end

return function(op, commit)
  local records = idempotency.load(KEYS[op.key + 1], op, commit)
  local channel = channels.open(op.key, records.state, not op.wide)
  local state, options, appends = channel.state, op.options, op.appends
  channel.records, channel.length = records, channel.length - (not op.pushes_back and op.pushed or 0)
  local refusal = refuse(channel, op, commit)
  if refusal then
    if op.pushed then require('append').take_back_pushed(channel, op, false) end
    return refusal
  end

  channel.options, channel.result = options, {stale = commit.stale, fresh = state.generation == 0 or nil}
  channel.present, channel.dispatched_bytes, channel.satisfied, channel.accepted = {}, 0, 0, 0
  -- Its broker did not know that the channel may need its extra keys. What could touch them waits for the next op.
  if not op.wide and (state.groups + state.delayed > 0 or state.archive ~= 0) then
    channel.lacks_keys, channel.result.lacks_keys, channel.result.again = true, true, true
  end
  -- A later channel of the same name is not closed by what an earlier one left behind.
  if state.generation < op.generation then state.generation, state.closed = op.generation, nil end
  if options.expires and (op.readers or state.used == 0) then state.used = clock.now end
  if not options.single_active then state.active = nil end
  if not options.ttl then state.corrected = nil end
  state.bytes = state.bytes + (op.bytes_correction or 0)
  correct_counters(channel)
  if op.pushed and require('append').accept_pushed(channel, op, commit) then
    appends = nil
  elseif op.pushed then
    require('append').take_back_pushed(channel, op, not commit.stale)
  end
  if state.split ~= 0 then require('gap').rejoin(channel) end
  if op.readers then serve_readers(channel, op, commit) end
  for _, request in ipairs(op.requests or NONE) do serve_request(channel, request) end
  -- Expiry comes before arrivals, so that a TTL of 0 still reaches a reader that is waiting.
  if state.closed == 0 and has_timers(channel) then require('timers').run(channel, op, commit) end
  if options.auto_delete or options.expires then require('closing').close_if_abandoned(channel, commit) end
  move_groups_on(channel)
  if options.rate or state.paused ~= 0 then require('pacing').begin(channel) end
  for i, append in ipairs(not commit.stale and appends or NONE) do require('append').store(channel, append, i, op, commit) end
  if op.readers then dispatch.deliver(channel, op, commit) end
  channels.push_tail(channel)
  if options.drops_oldest and not channel.lacks_keys then require('limits').drop_overflow(channel, op) end
  if channel.freed and move_groups_on(channel) then
    channels.push_tail(channel)
    channel.result.again = true
  end
  dispatch.wait_and_wake(channel, op, commit)
  for _, request in ipairs(op.requests or NONE) do
    if request.type == 'close' then require('closing').close_if_allowed(channel, request) end
  end
  correct_counters(channel)
  return report(channel, commit)
end
