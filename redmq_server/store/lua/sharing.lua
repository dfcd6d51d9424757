-- Sharing a channel's messages fairly among brokers, and among the readers of one.
--
-- `state.waiting` lists the brokers whose readers have credit here: how many, their top priority, and how much each
-- of them has been served. A broker takes only its share, and wakes the others for the rest.
--
-- Gives  broker_share, round_robin, wake_others

local available = require('channel').available

local sharing = {}

local min, max = math.min, math.max

-- How many of the ready messages this broker may take.
function sharing.broker_share(channel, op, node)
  local waiting = channel.state.waiting
  local readers, served, least, most = op.with_credit, 0, nil, nil
  for other, waiter in pairs(waiting) do
    if other ~= node and op.insist then
      -- It was woken and did not come. If it is alive, that wake-up will bring it back.
      if waiter.woken then waiting[other] = nil end
    elseif other ~= node and waiter.priority > op.priority then
      return 0
    elseif other ~= node and waiter.priority == op.priority then
      readers, served = readers + waiter.readers, served + waiter.served * waiter.readers
      least, most = min(least or waiter.served, waiter.served), max(most or 0, waiter.served)
    end
  end
  if not least or channel.options.single_active then return available(channel) end
  channel.served = channel.served or (waiting[node] and waiting[node].served or most + 0.001)
  -- Up to the level that all would reach, so that committing twice before the others wake gains nothing.
  local level = (available(channel) + served + channel.served * op.with_credit) / readers
  local share = min(available(channel), max(0, (level - channel.served) * op.with_credit))
  return channel.served <= least and math.ceil(share) or math.floor(share)
end

-- The reader of each of `count` messages: one each in turn, among those of the highest priority that want more.
function sharing.round_robin(count, readers)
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

-- Returns how much this broker counts as having been served.
function sharing.wake_others(channel, op, commit)
  local waiting, most = channel.state.waiting, 0
  local has_more = available(channel) > 0 and not channel.result.stalled
  local active = channel.options.single_active and rawget(channel.state, 'active')
  for other, waiter in pairs(waiting) do
    if other ~= commit.node then
      most = max(most, waiter.served + 0.001)
      if has_more and not waiter.woken and (not active or string.sub(active, 1, #other) == other) then
        redis.call('PUBLISH', commit.inbox .. other, op.wake)
        waiter.woken = true
      end
    end
  end
  return channel.served or (most > 0 and waiting[commit.node] and waiting[commit.node].served) or most
end

return sharing
