-- Readers: joining, settling what they hold, and leaving.
--
-- A reader's unsettled messages are its `held` list, which its broker mirrors and addresses by position.
-- Its field in `readers` is "<token> <1 if it is a consumer> <mask>". The fencing token counts changes to the list:
-- a broker that names another has been evicted, or has outlived a lost write, and changes nothing.
-- The mask has a 1 for each message that is settled but still in the list.
--
-- Gives  serve, save

local clock, element = require('clock'), require('element')
local delayed, outbox, requeue = require('delayed'), require('outbox'), require('requeue')

local readers = {}

local call, min, max = redis.call, math.min, math.max
local MAX_BACKOFF_MS = 3600000
-- How long readers are made to wait for the rest of a large return, should its broker die halfway.
local RETURNING_MS = 1000

local function join(channel, reader)
  local state = channel.state
  if state.closed ~= 0 then return 'closed' end
  if reader.consumer then
    if state.exclusive ~= 0 or (reader.exclusive and state.consumers > 0) then return 'refused' end
    state.consumers, state.consumed = state.consumers + 1, 1
    if reader.exclusive then state.exclusive = reader.id end
    if channel.options.single_active and state.consumers == 1 then state.active = reader.id end
  end
  reader.changed, reader.mask = true, ''
end

local function stop_consuming(channel, reader)
  local state = channel.state
  if not reader.consumer then return end
  state.consumers, reader.consumer, reader.changed = state.consumers - 1, false, true
  if state.active == reader.id then state.active = nil end
  if state.exclusive == reader.id then state.exclusive = nil end
end

-- Returns the status of a reader that may not go on.
local function load(channel, reader)
  if reader.join then return join(channel, reader) end
  local token, consumer, mask = string.match(call('HGET', channel.readers, reader.id) or '', '^(%S+) (%d) (.*)$')
  if token and reader.evict then
    reader.token = -2
  elseif tonumber(token) ~= reader.token then
    return 'lost'
  end
  reader.consumer, reader.changed, reader.mask = consumer == '1', reader.mask ~= nil, reader.mask or mask
end

local function is_spent(channel, item)
  return channel.options.max_attempts and element.failures(item) >= channel.options.max_attempts
end

local function retry(channel, item, wait, jitter)
  local options = channel.options
  if not wait then
    local backoff = options.backoff * 2 ^ min(element.failures(item) - 1, 40)
    wait = math.ceil(min(backoff, max(options.backoff, MAX_BACKOFF_MS)) * jitter)
  end
  -- Its release stamps it as new, which must not restart the channel's TTL.
  if options.ttl then
    local own = element.expires_at(item)
    item = element.with_expiry(item, min(min(element.stored_at(item), clock.now) + options.ttl, own > 0 and own or 2 ^ 53))
  end
  delayed.add(channel, item, wait > 0 and clock.now + wait + 1 or clock.now)
end

local function hold_others_back(channel, reader)
  channel.state.returner, channel.state.returning = reader.id, clock.now + RETURNING_MS
end

local function settle(channel, reader)
  local state, held, back, holes = channel.state, reader.held, {}, 0
  for _, settlement in ipairs(reader.settlements or {}) do
    local item, action = call('LINDEX', held, settlement.at), settlement.action
    back.mixed = back.mixed or element.is_redelivered(item)
    item = element.returned(item, action ~= 'return')
    if action == 'reject' then
      outbox.add(channel, item, 'rejected', settlement.error)
    elseif action ~= 'return' and is_spent(channel, item) then
      outbox.add(channel, item, 'attempts', settlement.error)
    elseif action == 'retry' then
      retry(channel, item, settlement.delay, settlement.jitter)
    else
      back[#back + 1] = item
    end
  end
  requeue(channel, back)
  -- Settled messages go from the front in one trim. Others are blanked, then removed in one pass.
  for _, at in ipairs(reader.holes or {}) do
    call('LSET', held, at, '')
    holes = holes + 1
  end
  if reader.trim then call('LTRIM', held, reader.trim, -1) end
  if holes > 0 then call('LREM', held, holes, '') end
  local acked = reader.acked or 0
  state.held, state.acked = state.held - acked - #(reader.settlements or {}), state.acked + acked
  if reader.returning then hold_others_back(channel, reader) end
end

-- Return what the reader holds, last first, so that a return of several batches still ends up in order.
local function leave(channel, reader, commit)
  local state, failed, back = channel.state, {}, {}
  for _, at in ipairs(reader.failed or {}) do failed[at] = true end
  local length = call('LLEN', reader.held)
  while length > 0 do
    local item, is_settled = call('RPOP', reader.held), string.sub(reader.mask, length, length) == '1'
    length, commit.returns_left, commit.return_bytes_left = length - 1, commit.returns_left - 1, commit.return_bytes_left - #item
    if not is_settled then
      state.held, back.mixed = state.held - 1, back.mixed or element.is_redelivered(item)
      item = element.returned(item, failed[length])
      if failed[length] and is_spent(channel, item) then
        outbox.add(channel, item, 'attempts', 'its reader went away while working on it')
      else
        table.insert(back, 1, item)
      end
    end
    if commit.returns_left <= 0 or commit.return_bytes_left <= 0 then break end
  end
  requeue(channel, back)
  reader.changed = true
  if length == 0 then reader.result.status = 'left' else hold_others_back(channel, reader) end
end

-- Do all that a reader's op asks, apart from taking. Returns whether the reader may go on to that.
function readers.serve(channel, reader, commit)
  reader.held, reader.want = KEYS[reader.key], reader.want or 0
  reader.result = {status = load(channel, reader)}
  if reader.result.status then return false end
  -- If it has still more to return, it says so again.
  if channel.state.returner == reader.id then channel.state.returner, channel.state.returning = nil, nil end
  settle(channel, reader)
  if reader.stop or reader.leave then stop_consuming(channel, reader) end
  if reader.leave then leave(channel, reader, commit) end
  return true
end

function readers.save(channel, reader)
  if reader.result.status == 'left' then
    call('HDEL', channel.readers, reader.id)
  elseif reader.changed then
    reader.token = reader.token + 1
    call('HSET', channel.readers, reader.id, reader.token .. (reader.consumer and ' 1 ' or ' 0 ') .. reader.mask)
  end
  reader.result.token, reader.result.took = reader.token, reader.taken and #reader.taken
end

return readers
