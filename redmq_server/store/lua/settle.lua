-- Readers: joining, settling what they hold, and leaving.
--
-- A reader's unsettled messages are its `held` list, which its broker mirrors and addresses by position.
-- Its field in `readers` is "<turn> <1 if it is a consumer> <mask>". The turn counts changes to the list, and is the
-- fence: a broker that names another turn has been evicted, or has outlived a lost write, and changes nothing.
-- The mask has a 1 for each message that is settled but still in the list.

local MAX_BACKOFF_MS = 3600000
local LEAVE_BYTES = 2 ^ 23
-- How long readers are made to wait for the rest of a large return, should its broker die halfway.
local RETURNING_MS = 1000

local function join(channel, hand)
  local state = channel.state
  if hand.consumer then
    if rawget(state, 'exclusive') or (hand.exclusive and state.consumers > 0) then return false end
    state.consumers, state.consumed = state.consumers + 1, 1
    if hand.exclusive then state.exclusive = hand.id end
    if channel.options.single_active and state.consumers == 1 then state.active = hand.id end
  end
  hand.changed, hand.mask = true, ''
  return true
end

local function stop_consuming(channel, hand)
  local state = channel.state
  if not hand.consumer then return end
  state.consumers, hand.consumer, hand.changed = state.consumers - 1, false, true
  if state.active == hand.id then state.active = nil end
  if state.exclusive == hand.id then state.exclusive = nil end
end

-- Returns whether the hand may go on. Otherwise its report says why not.
local function check_in(channel, hand)
  if hand.join then
    hand.report.refused = not join(channel, hand) or nil
    return not hand.report.refused
  end
  local turn, consumer, mask = string.match(call('HGET', channel.readers, hand.id) or '', '^(%S+) (%d) (.*)$')
  if turn and hand.evict then
    hand.turn = -2
  elseif tonumber(turn) ~= hand.turn then
    hand.report.lost = true
    return false
  end
  hand.consumer, hand.changed, hand.mask = consumer == '1', hand.mask ~= nil, hand.mask or mask
  return true
end

local function check_out(channel, hand)
  if hand.report.left then
    call('HDEL', channel.readers, hand.id)
  elseif hand.changed then
    hand.turn = hand.turn + 1
    call('HSET', channel.readers, hand.id, hand.turn .. (hand.consumer and ' 1 ' or ' 0 ') .. hand.mask)
  end
  hand.report.turn = hand.turn
end

local function is_spent(channel, element)
  return channel.options.max_attempts and failures(element) >= channel.options.max_attempts
end

local function retry(channel, element, wait, jitter)
  local options = channel.options
  if not wait then
    local backoff = options.backoff * 2 ^ min(failures(element) - 1, 40)
    wait = math.ceil(min(backoff, max(options.backoff, MAX_BACKOFF_MS)) * jitter)
  end
  -- Its release stamps it as new, which must not restart the channel's TTL.
  if options.ttl then
    local own = expires_at(element)
    element = with_time(element, EXPIRES, min(stored_at(element) + options.ttl, own > 0 and own or math.huge))
  end
  delay(channel, element, wait > 0 and now + wait + 1 or now)
end

local function hold_readers_back(channel, hand)
  channel.state.returner, channel.state.returning = hand.id, now + RETURNING_MS
end

local function settle(channel, hand)
  local state, held, back, holes = channel.state, hand.held, {}, 0
  for _, verdict in ipairs(hand.verdicts or {}) do
    local element = call('LINDEX', held, verdict.at)
    back.mixed = back.mixed or is_redelivered(element)
    element = returned(element, verdict.action ~= 'return')
    if verdict.action == 'reject' then
      bury(channel, element, 'rejected', verdict.error)
    elseif verdict.action ~= 'return' and is_spent(channel, element) then
      bury(channel, element, 'attempts', verdict.error)
    elseif verdict.action == 'retry' then
      retry(channel, element, verdict.delay, verdict.jitter)
    else
      back[#back + 1] = element
    end
  end
  restore(channel, back)
  -- Settled messages go from the front in one trim. Others are blanked, then removed in one pass.
  for _, at in ipairs(hand.holes or {}) do
    call('LSET', held, at, '')
    holes = holes + 1
  end
  if hand.trim then call('LTRIM', held, hand.trim, -1) end
  if holes > 0 then call('LREM', held, holes, '') end
  local acked = hand.acked or 0
  state.held, state.acked = state.held - acked - #(hand.verdicts or {}), state.acked + acked
  if hand.returning then hold_readers_back(channel, hand) end
end

-- Return what the reader holds, last first, so that a return of several batches still ends up in order.
local function leave(channel, hand)
  local state, failed, back, size = channel.state, {}, {}, 0
  for _, at in ipairs(hand.failed or {}) do failed[at] = true end
  local length = call('LLEN', hand.held)
  local stop = max(0, length - BATCH)
  while length > stop and size < LEAVE_BYTES do
    local element, is_settled = call('RPOP', hand.held), sub(hand.mask, length, length) == '1'
    length, size = length - 1, size + #element
    if not is_settled then
      state.held, back.mixed = state.held - 1, back.mixed or is_redelivered(element)
      element = returned(element, failed[length])
      if failed[length] and is_spent(channel, element) then
        bury(channel, element, 'attempts', 'its reader went away while working on it')
      else
        table.insert(back, 1, element)
      end
    end
  end
  restore(channel, back)
  hand.changed = true
  if length == 0 then hand.report.left = true else hold_readers_back(channel, hand) end
end
