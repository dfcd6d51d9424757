-- One group of a commit: a step for each channel. store/plan.py describes the plan and the results.
--
-- KEYS    each step's channel keys and held lists; last, the topology version if the plan checks it
-- ARGV    the plan as JSON, then the blocks of elements
-- Result  1 if the topology had moved on, then for each step: its result as JSON, then what each hand took
--
-- It is safe to repeat: a step that was applied only answers again.

local commit = cjson.decode(ARGV[1])
commit.reply_budget = 2 ^ 24
local stale = commit.version and call('GET', KEYS[#KEYS]) ~= commit.version or nil

local function answer_again(step, saved)
  local reply = {saved}
  for i, report in ipairs(cjson.decode(saved).hands or {}) do
    if report.took then reply[#reply + 1] = call('LRANGE', KEYS[step.hands[i].key], -report.took, -1) end
  end
  return reply
end

local function serve_hands(channel, step)
  local reports = {}
  for i, hand in ipairs(step.hands or {}) do
    reports[i] = {}
    hand.report, hand.held, hand.want = reports[i], KEYS[hand.key], hand.want or 0
    if check_in(channel, hand) then
      table.insert(channel.hands, hand)
      -- If it has still more to return, it says so again.
      if channel.state.returner == hand.id then channel.state.returner, channel.state.returning = nil, nil end
      settle(channel, hand)
      if hand.stop or hand.leave then stop_consuming(channel, hand) end
      if hand.leave then leave(channel, hand) end
    end
  end
  channel.result.hands = step.hands and reports
end

local function store_parcels(channel, step)
  local verdicts, arrived, mixed = {}, 0, false
  for i, parcel in ipairs(not stale and step.parcels or {}) do
    verdicts[i], arrived = store(channel, parcel, step, commit), arrived + parcel.count
    mixed = mixed or verdicts[i] ~= ''
  end
  channel.result.verdicts = mixed and verdicts or nil
  return arrived
end

local function report(channel)
  local state, options, result = channel.state, channel.options, channel.result
  local due = next_due(channel)
  result.due = due and max(0, due - now)
  result.ready, result.consumers, result.active = ready(channel), state.consumers, rawget(state, 'active')
  result.delayed, result.outbox = state.delayed, state.buried > state.forwarded or nil
  result.abandoned = state.consumers == 0
    and ((options.auto_delete and state.consumed == 1) or (options.expires and state.used + options.expires <= now))
    or nil
end

-- Plain Redis clients come and go uncounted.
local function correct_sizes(channel)
  local state = channel.state
  if ready(channel) == 0 then state.bytes, state.largest = 0, 0 else state.bytes = max(0, state.bytes) end
end

local function save(channel, step)
  local state, kept, reply = channel.state, {}, {false}
  correct_sizes(channel)
  for _, hand in ipairs(channel.hands) do
    check_out(channel, hand)
    hand.report.took, reply[#reply + 1] = hand.taken and #hand.taken, hand.taken
  end
  for name, value in pairs(state) do
    if value ~= 0 then kept[name] = value end
  end
  reply[1] = cjson.encode(channel.result)
  call('HSET', channel.marks, 'state', cjson.encode(kept))
  write_mark(channel, 'node:' .. commit.node, NODE_MARK_MS, commit.number, reply[1])
  return reply
end

local function apply(step)
  local channel = open_channel(step.key)
  local state = channel.state
  if state.born > step.born then return {cjson.encode({gone = true})} end
  if step.wipe then return {cjson.encode(wipe(channel, step))} end
  local applied, saved = read_mark(channel, 'node:' .. commit.node)
  if applied == commit.number then return answer_again(step, saved) end
  -- A copy that an abandoned connection delivered late. Nobody reads its answer.
  if applied and applied > commit.number then return {'{}'} end

  channel.options, channel.result, channel.hands = step.options, {stale = stale}, {}
  channel.dealt_bytes, channel.sated = 0, 0
  if step.options.expires and (step.use or step.hands or state.used == 0) then state.used = now end
  state.born = step.born
  if not step.options.single_active then state.active = nil end
  if step.forwarded then forget_forwarded(channel, step.forwarded) end
  serve_hands(channel, step)
  if step.purge then channel.result.purged = purge(channel) end
  correct_sizes(channel)
  -- Expiry comes before arrivals, so that a TTL of 0 still reaches a reader that is waiting.
  channel.unexpired = not expire(channel)
  release_due(channel)
  forget_dedupe_keys(channel)
  local arrived = store_parcels(channel, step)
  deal(channel, step, commit)
  push_unpushed(channel)
  drop_overflow(channel, arrived)
  wait_and_wake(channel, step, commit)
  report(channel)
  return save(channel, step)
end

-- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
if commit.steps[1] then call('HDEL', KEYS[2], '') end
local replies = {stale and 1 or 0}
for i, step in ipairs(commit.steps) do
  local ok, reply = pcall(apply, step)
  -- One damaged channel must not fail the others, which Redis would not roll back.
  replies[i + 1] = ok and reply or {cjson.encode({error = type(reply) == 'table' and reply.err or tostring(reply)})}
end
return replies
