-- Handing ready messages to readers.
--
-- `state.waiting` lists the brokers that have hungry readers here: how many, their top priority, and how much each
-- of them has been served. A broker takes only its share, and wakes the others for the rest.

-- A little more than one commit stores, so that a reader that keeps up takes it all.
local DEAL_BYTES = 5 * 2 ^ 20

local function other_waiters(channel, node)
  local others = {}
  for other, waiter in pairs(rawget(channel.state, 'waiting') or {}) do
    if other ~= node then others[other] = waiter end
  end
  return others
end

-- How many of the ready messages this broker may take.
local function allowance(channel, step, node)
  local waiting = rawget(channel.state, 'waiting') or {}
  local readers, served, least, most = step.hungry, 0, nil, nil
  for other, waiter in pairs(other_waiters(channel, node)) do
    if step.insist then
      -- It was woken and did not come. If it is alive, that wake-up will bring it back.
      if waiter.woken then waiting[other] = nil end
    elseif waiter.priority > step.priority then
      return 0
    elseif waiter.priority == step.priority then
      readers, served = readers + waiter.readers, served + waiter.served * waiter.readers
      least, most = min(least or waiter.served, waiter.served), max(most or 0, waiter.served)
    end
  end
  if not least or channel.options.single_active then return ready(channel) end
  channel.served = channel.served or (waiting[node] and waiting[node].served or most + 0.001)
  -- Up to the level that all would reach, so that committing twice before the others wake gains nothing.
  local level = (ready(channel) + served + channel.served * step.hungry) / readers
  local share = min(ready(channel), max(0, (level - channel.served) * step.hungry))
  return channel.served <= least and math.ceil(share) or floor(share)
end

local function hungry_hands(channel, hands)
  local state, hungry, want = channel.state, {}, 0
  for _, hand in ipairs(hands) do
    if hand.want > 0 then
      if channel.options.single_active and hand.consumer and not rawget(state, 'active') then state.active = hand.id end
      if not channel.options.single_active or (rawget(state, 'active') or hand.id) == hand.id then
        hungry[#hungry + 1], want = hand, want + hand.want
      end
    end
  end
  return hungry, want
end

-- Like cards: one each in turn, among the hands of the highest priority that still want some.
local function share_out(elements, hands)
  if #hands == 1 then return {elements} end
  local shares, at, first = {}, 1, 1
  for i = 1, #hands do shares[i] = {} end
  while at <= #elements do
    local tier = {}
    repeat
      tier[#tier + 1], first = first, first + 1
    until not hands[first] or hands[first].priority ~= hands[tier[1]].priority
    while #tier > 0 and at <= #elements do
      local unfilled = {}
      for _, i in ipairs(tier) do
        if at > #elements then break end
        table.insert(shares[i], elements[at])
        at = at + 1
        if #shares[i] < hands[i].want then unfilled[#unfilled + 1] = i end
      end
      tier = unfilled
    end
  end
  return shares
end

local function deal(channel, step, commit)
  local state, result = channel.state, channel.result
  local hands, want = hungry_hands(channel, channel.hands)
  if want == 0 or ready(channel) == 0 then return end
  local budget = min(DEAL_BYTES - channel.dealt_bytes, commit.reply_budget)
  if channel.unexpired or state.returning > now or budget <= 0 then
    result.again = true
    return
  end
  local count = min(want, allowance(channel, step, commit.node))
  result.yielded = count < min(want, ready(channel)) or nil
  local elements, size = take_ready(channel, count, budget)
  if #elements < count then result.again = true end
  channel.dealt_bytes, commit.reply_budget = channel.dealt_bytes + size, commit.reply_budget - size
  state.held, state.delivered = state.held + #elements, state.delivered + #elements
  if channel.served then channel.served = channel.served + #elements / step.hungry end
  for i, share in ipairs(share_out(elements, hands)) do
    local hand = hands[i]
    if #share > 0 then
      push_all(hand.held, share, 1, #share)
      hand.want, hand.changed = hand.want - #share, true
      if hand.want == 0 then channel.sated = channel.sated + 1 end
      if hand.taken then
        for _, element in ipairs(share) do table.insert(hand.taken, element) end
      else
        hand.taken = share
      end
    end
  end
end

local function wait_and_wake(channel, step, commit)
  local state, others = channel.state, other_waiters(channel, commit.node)
  local mine, most = (rawget(state, 'waiting') or {})[commit.node], 0
  local active = channel.options.single_active and rawget(state, 'active')
  for other, waiter in pairs(others) do
    most = max(most, waiter.served + 0.001)
    if ready(channel) > 0 and not waiter.woken and (not active or sub(active, 1, #other) == other) then
      call('PUBLISH', commit.inbox .. other, step.wake)
      waiter.woken = true
    end
  end
  if step.hungry > channel.sated then
    local served = channel.served or (mine and next(others) and mine.served) or most
    others[commit.node] = {readers = step.hungry - channel.sated, priority = step.priority, served = served}
    channel.result.waiting = true
  end
  state.waiting = next(others) and others or nil
end
