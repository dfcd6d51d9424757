-- Handing ready messages to readers.
--
-- Needs  `channel.present`: the readers in this commit, those of the highest priority first
-- Gives  deliver, pick, wait_and_wake

local channels, clock, held = require('channel'), require('clock'), require('held')

local dispatch = {}

local min, count_ready = math.min, channels.ready
-- A little more than one commit stores, so that a reader that keeps up takes it all.
local DISPATCH_BYTES = 5 * 2 ^ 20
-- From here on a take is cheaper in bulk. Several readers take turns until each would get a run of SHARED_BULK.
local BULK, BULK_BYTES, SHARED_BULK = 16, 8192, 100
-- Bodies this large cost the append-only file more than a command for each does.
local MOVE_BYTES = 512

local function has_other_waiters(channel, node)
  local waiting = rawget(channel.state, 'waiting')
  local first = waiting and next(waiting)
  return first and (first ~= node or next(waiting, first))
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

local function count_out(channel, reader, count)
  local state = channel.state
  state.held, state.delivered = state.held + count, state.delivered + count
  reader.changed, reader.want = true, reader.want - count
  if reader.want == 0 then channel.satisfied = channel.satisfied + 1 end
end

-- The first `moved` of the elements are in the reader's held list already.
local function give(channel, reader, elements, moved)
  channels.push_all(held.last_key(reader), elements, moved + 1, #elements)
  count_out(channel, reader, #elements)
  if channel.state.groups > 0 then require('groups').hand_out(channel, elements) end
  if reader.taken then
    for _, item in ipairs(elements) do table.insert(reader.taken, item) end
  else
    reader.taken = elements
  end
  reader.result.took = #reader.taken
end

local function deliver_each(channel, readers, turns, count, budget)
  local elements, size = {}, 0
  if channel.state.bytes > MOVE_BYTES * count_ready(channel) and channel.length > #channel.tail then
    local function destination(i) return held.last_key(turns and turns[i] or readers[1]) end
    size = require('ready').move(channel, count, budget, elements, destination)
  end
  local moved = #elements
  if count_ready(channel) == #channel.tail and count == #channel.tail and moved == 0
    and channel.tail_start == 1 and channel.state.bytes < budget then
    -- All that has just arrived goes straight on, as it mostly does while readers keep up.
    elements, size, channel.tail, channel.length, channel.state.bytes = channel.tail, channel.state.bytes, {}, 0, 0
  else
    size = size + require('ready').take(channel, count, budget - size, elements)
  end
  if not turns then
    if #elements > 0 then give(channel, readers[1], elements, moved) end
    return #elements, size
  end
  local shares, moves = {}, {}
  for i, item in ipairs(elements) do
    local reader = turns[i]
    shares[reader], moves[reader] = shares[reader] or {}, (moves[reader] or 0) + (i <= moved and 1 or 0)
    table.insert(shares[reader], item)
  end
  for _, reader in ipairs(readers) do
    if shares[reader] then give(channel, reader, shares[reader], moves[reader]) end
  end
  return #elements, size
end

-- How many messages each reader gets, if all that get any can take them in bulk.
local function bulk_shares(channel, readers, turns, count)
  local state, shares = channel.state, {}
  if state.ranked + state.groups > 0 or channel.options.max_bytes or channel.tail_start > 1 or channel.length == #channel.tail then
    return nil
  end
  for _, reader in ipairs(turns or shares) do shares[reader] = (shares[reader] or 0) + 1 end
  shares[readers[1]] = shares[readers[1]] or count
  for reader, share in pairs(shares) do
    local is_large = turns and share >= SHARED_BULK
      or not turns and (share >= BULK or share * state.bytes >= BULK_BYTES * count_ready(channel))
    if not (is_large and reader.spare and not reader.result.took) then return nil end
  end
  return shares
end

function dispatch.deliver(channel, op, commit)
  local state, result = channel.state, channel.result
  local readers, want = eligible_readers(channel)
  if want == 0 or channels.available(channel) == 0 or state.closed ~= 0 or channel.lacks_keys then return end
  local budget = min(DISPATCH_BYTES - channel.dispatched_bytes, commit.reply_budget)
  -- A return that seems to last longer than it can was timed before the clock stepped back.
  local returning = state.returning > clock.now and state.returning <= clock.now + 2 * clock.SLACK
  if channel.has_expired or returning or budget <= 0 or channel.took_in_bulk then
    result.again = true
    return
  end
  local count = min(want, channels.available(channel))
  if has_other_waiters(channel, commit.node) then
    local share = require('sharing').broker_share(channel, op, commit.node)
    count, result.yielded = min(count, share), share < count or nil
  end
  local turns = #readers > 1 and require('sharing').round_robin(count, readers)
  local shares, taken, size = count > 0 and bulk_shares(channel, readers, turns, count), 0, 0
  for _, reader in ipairs(shares and readers or {}) do
    if shares[reader] and size < budget and channel.length > #channel.tail then
      local took, bytes = require('bulk')(channel, reader, shares[reader], budget - size)
      count_out(channel, reader, took)
      taken, size, channel.took_in_bulk = taken + took, size + bytes, true
    end
  end
  if not shares then taken, size = deliver_each(channel, readers, turns, count, budget) end
  if channel.allowance then require('pacing').spend(channel, taken) end
  if taken < count and not result.stalled then result.again = true end
  channel.dispatched_bytes, commit.reply_budget = channel.dispatched_bytes + size, commit.reply_budget - size
  if channel.served then channel.served = channel.served + taken / op.with_credit end
end

-- Give a reader the one message that it names.
function dispatch.pick(channel, reader)
  local item = require(reader.pick.field and 'blocked' or 'ready').pick(channel, reader.pick)
  if item then give(channel, reader, {item}, 0) end
end

function dispatch.wait_and_wake(channel, op, commit)
  local state, served = channel.state, 0
  if has_other_waiters(channel, commit.node) then served = require('sharing').wake_others(channel, op, commit) end
  local waiting = rawget(state, 'waiting') or {}
  channel.result.waiting = op.with_credit > channel.satisfied or nil
  waiting[commit.node] = channel.result.waiting
    and {readers = op.with_credit - channel.satisfied, priority = op.priority, served = served}
  state.waiting = next(waiting) and waiting or nil
end

return dispatch
