-- Handing ready messages to readers.
--
-- `state.waiting` lists the brokers whose readers have credit here: how many, their top priority, and how much each
-- of them has been served. A broker takes only its share, and wakes the others for the rest.
--
-- Needs  `channel.present`: the readers in this commit, those of the highest priority first
-- Gives  deliver, pick, wait_and_wake

local channels, clock, ready = require('channel'), require('clock'), require('ready')

local dispatch = {}

local min, max, count_ready = math.min, math.max, channels.ready
-- A little more than one commit stores, so that a reader that keeps up takes it all.
local DISPATCH_BYTES = 5 * 2 ^ 20
-- Bodies this large cost the append-only file more than a command for each does.
local MOVE_BYTES = 512

local function other_waiters(channel, node)
  local others = {}
  for other, waiter in pairs(rawget(channel.state, 'waiting') or {}) do
    if other ~= node then others[other] = waiter end
  end
  return others
end

-- How many of the ready messages this broker may take.
local function fair_share(channel, op, node)
  local waiting = rawget(channel.state, 'waiting') or {}
  local readers, served, least, most = op.with_credit, 0, nil, nil
  for other, waiter in pairs(other_waiters(channel, node)) do
    if op.insist then
      -- It was woken and did not come. If it is alive, that wake-up will bring it back.
      if waiter.woken then waiting[other] = nil end
    elseif waiter.priority > op.priority then
      return 0
    elseif waiter.priority == op.priority then
      readers, served = readers + waiter.readers, served + waiter.served * waiter.readers
      least, most = min(least or waiter.served, waiter.served), max(most or 0, waiter.served)
    end
  end
  if not least or channel.options.single_active then return count_ready(channel) end
  channel.served = channel.served or (waiting[node] and waiting[node].served or most + 0.001)
  -- Up to the level that all would reach, so that committing twice before the others wake gains nothing.
  local level = (count_ready(channel) + served + channel.served * op.with_credit) / readers
  local share = min(count_ready(channel), max(0, (level - channel.served) * op.with_credit))
  return channel.served <= least and math.ceil(share) or math.floor(share)
end

local function eligible_readers(channel)
  local state, eligible, want = channel.state, {}, 0
  for _, reader in ipairs(channel.present) do
    if reader.want > 0 then
      if channel.options.single_active and reader.consumer and state.active == 0 then state.active = reader.id end
      if not channel.options.single_active or (rawget(state, 'active') or reader.id) == reader.id then
        eligible[#eligible + 1], want = reader, want + reader.want
      end
    end
  end
  return eligible, want
end

-- The reader of each of `count` messages: one each in turn, among those of the highest priority that want more.
local function round_robin(count, readers)
  local turns, first = {}, 1
  while #turns < count do
    local tier, round = {}, 0
    repeat
      tier[#tier + 1], first = readers[first], first + 1
    until not readers[first] or readers[first].priority ~= tier[1].priority
    while #tier > 0 and #turns < count do
      local unfilled = {}
      round = round + 1
      for _, reader in ipairs(tier) do
        if #turns == count then break end
        turns[#turns + 1] = reader
        if round < reader.want then unfilled[#unfilled + 1] = reader end
      end
      tier = unfilled
    end
  end
  return turns
end

-- The first `moved` of the elements are in the reader's held list already.
local function give(channel, reader, elements, moved)
  local state = channel.state
  channels.push_all(reader.held, elements, moved + 1, #elements)
  state.held, state.delivered, reader.changed = state.held + #elements, state.delivered + #elements, true
  if reader.taken then
    for _, item in ipairs(elements) do table.insert(reader.taken, item) end
  else
    reader.taken = elements
  end
end

local function share_out(channel, readers, turns, elements, moved)
  local shares = {}
  for _, reader in ipairs(readers) do shares[reader] = turns and {moved = 0} or {} end
  for i, item in ipairs(turns and elements or {}) do
    local share = shares[turns[i]]
    share[#share + 1], share.moved = item, share.moved + (i <= moved and 1 or 0)
  end
  for _, reader in ipairs(readers) do
    local share = turns and shares[reader] or elements
    if #share > 0 then
      give(channel, reader, share, share.moved or moved)
      share.moved, reader.want = nil, reader.want - #share
      if reader.want == 0 then channel.satisfied = channel.satisfied + 1 end
    end
  end
end

function dispatch.deliver(channel, op, commit)
  local state, result = channel.state, channel.result
  local readers, want = eligible_readers(channel)
  if want == 0 or count_ready(channel) == 0 or state.closed ~= 0 then return end
  local budget = min(DISPATCH_BYTES - channel.dispatched_bytes, commit.reply_budget)
  -- A return that seems to last longer than it can was timed before the clock stepped back.
  local returning = state.returning > clock.now and state.returning <= clock.now + 2 * clock.SLACK
  if channel.has_expired or returning or budget <= 0 then
    result.again = true
    return
  end
  local count = min(want, fair_share(channel, op, commit.node))
  result.yielded = count < min(want, count_ready(channel)) or nil
  local turns, elements, size = #readers > 1 and round_robin(count, readers), {}, 0
  if state.bytes > MOVE_BYTES * count_ready(channel) then
    size = ready.move(channel, count, budget, elements, function(i) return (turns and turns[i] or readers[1]).held end)
  end
  local moved = #elements
  size = size + ready.take(channel, count, budget - size, elements)
  if #elements < count then result.again = true end
  channel.dispatched_bytes, commit.reply_budget = channel.dispatched_bytes + size, commit.reply_budget - size
  if channel.served then channel.served = channel.served + #elements / op.with_credit end
  share_out(channel, readers, turns, elements, moved)
end

-- Give a reader the one message that it names.
function dispatch.pick(channel, reader)
  local item = ready.pick(channel, reader.pick)
  if item then give(channel, reader, {item}, 0) end
end

function dispatch.wait_and_wake(channel, op, commit)
  local state, others = channel.state, other_waiters(channel, commit.node)
  local mine, most = (rawget(state, 'waiting') or {})[commit.node], 0
  local active = channel.options.single_active and rawget(state, 'active')
  for other, waiter in pairs(others) do
    most = max(most, waiter.served + 0.001)
    if count_ready(channel) > 0 and not waiter.woken and (not active or string.sub(active, 1, #other) == other) then
      redis.call('PUBLISH', commit.inbox .. other, op.wake)
      waiter.woken = true
    end
  end
  if op.with_credit > channel.satisfied then
    local served = channel.served or (mine and next(others) and mine.served) or most
    others[commit.node] = {readers = op.with_credit - channel.satisfied, priority = op.priority, served = served}
    channel.result.waiting = true
  end
  state.waiting = next(others) and others or nil
end

return dispatch
