-- Readers: joining, acking, and stopping. returns.lua has what they give back.
--
-- A reader's unsettled messages are in its held lists, which its broker mirrors and addresses by position.
-- Its field in `readers` is "<token> <1 if it is a consumer> <lists> <mask>". The fencing token counts changes to
-- the lists: a broker that names another has been evicted, or has outlived a lost write, and changes nothing.
-- The mask has a 1 for each message that is settled but still in them.
--
-- Gives  serve, save

local held = require('held')

local readers = {}

local function join(channel, reader)
  local state = channel.state
  if state.closed ~= 0 then return 'closed' end
  if reader.consumer then
    if state.exclusive ~= 0 or (reader.exclusive and state.consumers > 0) then return 'refused' end
    state.consumers, state.consumed = state.consumers + 1, 1
    if reader.exclusive then state.exclusive = reader.id end
    if channel.options.single_active and state.consumers == 1 then state.active = reader.id end
  end
  reader.changed, reader.lists, reader.mask = true, '0', ''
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
  local record = redis.call('HGET', channel.readers, reader.id) or ''
  local token, consumer, lists, mask = string.match(record, '^(%S+) (%d) (%d+) (.*)$')
  if token and (reader.evict or reader.heir) then
    reader.token = -2
  elseif tonumber(token) ~= reader.token then
    return 'lost'
  end
  reader.consumer, reader.changed = consumer == '1', reader.mask ~= nil
  reader.lists, reader.mask = lists, reader.mask or mask
end

-- Do all that a reader's op asks, apart from taking. Returns whether the reader may go on to that.
function readers.serve(channel, reader, commit)
  local state = channel.state
  reader.want, reader.result = reader.want or 0, {status = (reader.join and join or load)(channel, reader)}
  if reader.result.status then return false end
  if reader.heir then require('suspension').resume(channel, reader) end
  -- A suspended reader has no broker, but may still have a client.
  if reader.heir or (reader.evict and state.suspended ~= 0 and not require('suspension').may_evict(channel, reader, commit)) then
    reader.result.status = 'left'
    return false
  end
  -- If it has still more to return, it says so again.
  if state.returner == reader.id then state.returner, state.returning = nil, nil end
  if reader.settlements then require('returns').settle(channel, reader) end
  if reader.trim or reader.holes then held.remove(reader, reader.trim, reader.holes) end
  if reader.acked then state.held, state.acked = state.held - reader.acked, state.acked + reader.acked end
  if reader.finished then require('groups').finish(channel, reader.finished) end
  if reader.suspend then require('suspension').suspend(channel, reader) end
  if reader.stop or reader.leave then stop_consuming(channel, reader) end
  if reader.leave then require('returns').leave(channel, reader, commit) end
  return true
end

function readers.save(channel, reader)
  local result = reader.result
  if result.status == 'left' then
    redis.call('HDEL', channel.readers, reader.id)
  elseif reader.changed then
    reader.token = reader.token + 1
    local record = string.format(reader.consumer and '%d 1 ' or '%d 0 ', reader.token) .. reader.lists .. ' ' .. reader.mask
    redis.call('HSET', channel.readers, reader.id, record)
  end
  result.token, result.lists = reader.token, reader.lists ~= '0' and reader.lists or nil
end

return readers
