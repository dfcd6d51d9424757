-- What time does to a channel: delays end, messages expire, and dedupe keys are forgotten.
--
-- Gives  run, next_due

local channels, clock, element = require('channel'), require('clock'), require('element')
local delayed, outbox, ready = require('delayed'), require('outbox'), require('ready')

local timers = {}

local call, now, min = redis.call, clock.now, math.min
-- How long expiry rests while its dead letters have no room.
local NO_ROOM_MS = 1000

local function first_score(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

-- Repeat `move`, which returns the element that it moved, until it has no more or a batch is done.
-- The commit has a budget too, since any number of its channels may be due at once.
local function in_batch(channel, commit, move)
  for _ = 1, channels.BATCH do
    local item = move()
    if not item then return true end
    commit.timers_left, commit.timer_bytes_left = commit.timers_left - 1, commit.timer_bytes_left - #item
    if commit.timers_left <= 0 or commit.timer_bytes_left <= 0 then break end
  end
  channel.result.again = true
  return false
end

-- No timer has longer to run than the longest that was set. One that seems to was set before the clock stepped back.
local function correct_timers(channel, commit, key, longest)
  if longest == 0 then return end
  in_batch(channel, commit, function()
    local member = call('ZRANGEBYSCORE', key, now + longest + clock.SLACK, '+inf', 'LIMIT', 0, 1)[1]
    if member then call('ZADD', key, now + longest, member) end
    if member and channel.state.indexed ~= 0 then require('delayed_ids').drop(channel) end
    return member
  end)
end

-- When a message arrived. One from the future came before the clock stepped back, and counts from when that was seen.
local function arrival(channel, item)
  local state, stored = channel.state, element.stored_at(item)
  if stored <= now + clock.SLACK then
    state.corrected = nil
    return stored
  end
  if state.corrected == 0 then state.corrected = now end
  return state.corrected
end

local function release_due(channel, commit)
  correct_timers(channel, commit, channel.delayed, channel.state.longest_delay)
  in_batch(channel, commit, function()
    local item, due = delayed.at(channel, 0)
    if not item or due > now then return nil end
    item = element.with_stored(delayed.remove(channel, 0, item), now)
    local expires = element.expires_at(item)
    -- Only a retry can outlive its TTL here: a delayed message's starts now.
    if element.is_redelivered(item) and expires > 0 and expires <= now then
      outbox.add(channel, item, 'expired')
    elseif element.group(item) and not (element.is_redelivered(item) or channel.options.ignores_groups) then
      require('groups').join(channel, {item}, 1, 1)
    else
      ready.add(channel, item)
    end
    return item
  end)
end

-- Remove and return a message that has expired behind another of its group, if there is one.
local function remove_expired_blocked(channel)
  local blocked, ttl, field, item = require('blocked'), channel.options.ttl, nil, nil
  if channel.state.expiring > 0 then field, item = blocked.find_expired(channel) end
  if not field and ttl then
    field, item = blocked.oldest(channel)
    field = arrival(channel, item) + ttl <= now and field
  end
  return field and blocked.remove(channel, field, item)
end

-- Returns whether every expired message has gone, so that readers may be served.
local function expire(channel, commit)
  local ttl = channel.options.ttl
  if channel.state.ranked > 0 then correct_timers(channel, commit, channel.expiry, channel.state.longest_ttl) end
  return in_batch(channel, commit, function()
    local item, member
    local ref = channel.state.ranked > 0 and call('ZRANGEBYSCORE', channel.expiry, '-inf', now, 'LIMIT', 0, 1)[1]
    if ref then
      item = ready.remove(channel, ready.find_ranked(channel, ref))
    elseif ttl then
      item, member = ready.find_oldest(channel)
      item = item and arrival(channel, item) + ttl <= now and ready.remove(channel, item, member)
    end
    if not item and channel.state.blocked > 0 then item = remove_expired_blocked(channel) end
    if item then outbox.add(channel, item, 'expired') end
    return item
  end)
end

local function forget_dedupe_keys(channel)
  local old = min(10 * channels.BATCH, call('ZCOUNT', channel.dedupe, '-inf', now - channel.options.dedupe_window))
  if old > 0 then channel.state.deduped = channel.state.deduped - call('ZREMRANGEBYRANK', channel.dedupe, 0, old - 1) end
end

function timers.run(channel, op, commit)
  local state = channel.state
  if channel.options.ttl or state.ranked + state.expiring > 0 then
    -- While dead letters cannot move on and no reader is in the way, the rest stay where they can be seen and purged.
    channel.expiry_rests = op.with_credit == 0 and outbox.length(channel) >= channels.BATCH
    channel.has_expired = channel.expiry_rests or not expire(channel, commit)
  end
  if state.delayed > 0 then release_due(channel, commit) end
  if state.deduped > 0 then forget_dedupe_keys(channel) end
end

-- When the channel next needs a commit of its own accord, or nil.
function timers.next_due(channel)
  local state, options, due = channel.state, channel.options, math.huge
  if state.ranked > 0 then due = first_score(channel.expiry) or due end
  local oldest = options.ttl and ready.find_oldest(channel)
  if oldest then due = min(due, arrival(channel, oldest) + options.ttl) end
  if state.expiring > 0 then due = min(due, first_score(channel.blocked_expiry)) end
  if options.ttl and state.blocked > 0 then
    due = min(due, arrival(channel, select(2, require('blocked').oldest(channel))) + options.ttl)
  end
  if channel.expiry_rests then due = math.max(due, now + NO_ROOM_MS) end
  if state.delayed > 0 then due = min(due, first_score(channel.delayed)) end
  -- Forgetting keys only frees memory, so it can wait a second and do many at once.
  if state.deduped > 0 then due = min(due, first_score(channel.dedupe) + options.dedupe_window + 1000) end
  due = min(due, channel.idle_until or due)
  return due < math.huge and due or nil
end

return timers
