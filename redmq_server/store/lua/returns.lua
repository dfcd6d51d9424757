-- The messages that a reader gives back: retried, postponed, rejected or returned, or all together as it leaves.
--
-- Gives  settle, leave

local clock, element, held = require('clock'), require('element'), require('held')
local outbox, requeue = require('outbox'), require('requeue')

local returns = {}

local min, max = math.min, math.max
local MAX_BACKOFF_MS = 3600000
-- How long readers are made to wait for the rest of a large return, should its broker die halfway.
local RETURNING_MS = 1000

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
  if options.ttl then item = element.within_ttl(item, options.ttl) end
  require('delayed').add(channel, item, wait > 0 and clock.now + wait + 1 or clock.now)
end

local function hold_others_back(channel, reader)
  channel.state.returner, channel.state.returning = reader.id, clock.now + RETURNING_MS
end

function returns.settle(channel, reader)
  local back = {}
  for _, settlement in ipairs(reader.settlements) do
    local item, action = element.of(held.get(reader, settlement.at)), settlement.action
    back.mixed = back.mixed or element.is_redelivered(item)
    local failed = action ~= 'return' and action ~= 'postpone'
    item = element.returned(item, failed)
    if channel.state.groups > 0 then require('groups').take_back(channel, item) end
    if action == 'reject' then
      outbox.add(channel, item, 'rejected', settlement)
    elseif failed and is_spent(channel, item) then
      outbox.add(channel, item, 'attempts', settlement)
    elseif action == 'retry' or action == 'postpone' then
      retry(channel, item, settlement.delay, settlement.jitter)
    else
      back[#back + 1] = item
    end
  end
  requeue(channel, back)
  channel.state.held = channel.state.held - #reader.settlements
  if reader.returning then hold_others_back(channel, reader) end
end

-- Return what the reader holds, last first, so that a return of several batches still ends up in order.
function returns.leave(channel, reader, commit)
  local state, failed, back, length = channel.state, {}, {}, held.length(reader)
  for _, at in ipairs(reader.failed or {}) do failed[at] = true end
  while length > 0 do
    local item, is_settled = held.pop(reader), string.sub(reader.mask, length, length) == '1'
    length, commit.returns_left = length - 1, commit.returns_left - 1
    commit.return_bytes_left = commit.return_bytes_left - #item
    if not is_settled then
      item = element.of(item)
      state.held, back.mixed = state.held - 1, back.mixed or element.is_redelivered(item)
      item = element.returned(item, failed[length])
      if state.groups > 0 then require('groups').take_back(channel, item) end
      if failed[length] and is_spent(channel, item) then
        outbox.add(channel, item, 'attempts', {error = 'its reader went away while working on it'})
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

return returns
