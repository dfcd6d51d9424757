-- What time does to a channel: delays end, messages expire, and dedupe keys are forgotten.

local TIMER_BYTES = 2 ^ 23

local function delay(channel, element, due)
  local state = channel.state
  state.serial, state.delayed = state.serial + 1, state.delayed + 1
  call('ZADD', channel.delayed, due, string.format('%016.0f', state.serial) .. element)
end

-- Repeat `move`, which returns the element that it moved, until it has no more or a batch is done.
local function in_batch(channel, move)
  local size = 0
  for _ = 1, BATCH do
    local element = move()
    if not element then return end
    size = size + #element
    if size > TIMER_BYTES then break end
  end
  channel.result.again = true
end

local function release_due(channel)
  local state = channel.state
  if state.delayed == 0 then return end
  in_batch(channel, function()
    local member = call('ZRANGEBYSCORE', channel.delayed, '-inf', now, 'LIMIT', 0, 1)[1]
    if not member then return nil end
    call('ZREMRANGEBYRANK', channel.delayed, 0, 0)
    state.delayed = state.delayed - 1
    local element = with_time(sub(member, SERIAL + 1), STORED, now)
    local expires = expires_at(element)
    -- Only a retry can outlive its TTL here: a delayed message's starts now.
    if is_redelivered(element) and expires > 0 and expires <= now then
      bury(channel, element, 'expired')
    else
      add_ready(channel, element)
    end
    return element
  end)
end

-- Returns whether every expired message has gone, so that readers may be served.
local function expire(channel)
  local ttl, done = channel.options.ttl, false
  if not ttl and channel.state.ranked == 0 then return true end
  in_batch(channel, function()
    local element, member
    local ref = channel.state.ranked > 0 and call('ZRANGEBYSCORE', channel.expiry, '-inf', now, 'LIMIT', 0, 1)[1]
    if ref then
      element = remove_ranked(channel, find_ranked(channel, ref))
    elseif ttl then
      element, member = find_oldest(channel)
      element = element and stored_at(element) + ttl <= now and remove_oldest(channel, element, member)
    end
    if element then bury(channel, element, 'expired') else done = true end
    return element
  end)
  return done
end

local function forget_dedupe_keys(channel)
  local state = channel.state
  if state.deduped == 0 then return end
  local old = min(10 * BATCH, call('ZCOUNT', channel.dedupe, '-inf', now - channel.options.dedupe_window))
  if old > 0 then state.deduped = state.deduped - call('ZREMRANGEBYRANK', channel.dedupe, 0, old - 1) end
end

-- When the channel next needs a commit of its own accord, or nil.
local function next_due(channel)
  local state, options, due = channel.state, channel.options, math.huge
  if state.delayed > 0 then due = first_score(channel.delayed) end
  if state.ranked > 0 then due = min(due, first_score(channel.expiry) or due) end
  local oldest = options.ttl and find_oldest(channel)
  if oldest then due = min(due, stored_at(oldest) + options.ttl) end
  -- Forgetting keys only frees memory, so it can wait a second and do many at once.
  if state.deduped > 0 then due = min(due, first_score(channel.dedupe) + options.dedupe_window + 1000) end
  if options.expires and state.consumers == 0 then due = min(due, state.used + options.expires) end
  return due < math.huge and due or nil
end
