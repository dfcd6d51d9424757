-- Emptying and deleting a channel.
--
-- A deletion starts by closing the channel, in the same step as whatever check it depends on. A closed channel takes
-- no message and no reader, and never opens again, so any broker that finds it closed may finish the deletion.
--
-- Gives  purge, close_if_allowed, close_if_abandoned, wipe

local channels, clock = require('channel'), require('clock')

local closing = {}

local call = redis.call
local HELD_LISTS = 8

function closing.purge(channel)
  local state = channel.state
  local count = channels.ready(channel) + state.blocked + state.delayed
  if state.groups > 0 then require('groups').purge(channel) end
  if state.indexed ~= 0 then require('delayed_ids').drop(channel) end
  if call('UNLINK', channel.segments) > 0 then channel.result.frees_segments = true end
  state.archive, state.split, state.behind, state.away, channel.late = nil, nil, nil, nil, nil
  call('UNLINK', channel.back, channel.archived, channel.list, channel.ranked, channel.expiry, channel.arrived, channel.delayed)
  channel.length, state.ranked, state.delayed, state.bytes, state.delayed_bytes = 0, 0, 0, 0, 0
  return count
end

function closing.close_if_allowed(channel, request)
  local state = channel.state
  if request.if_unused and state.consumers > 0 then return end
  if request.if_empty and channels.ready(channel) + state.blocked + state.delayed > 0 then return end
  if state.closed == 0 then state.closed = 'deleted' end
end

function closing.close_if_abandoned(channel, commit)
  local state, options = channel.state, channel.options
  if state.consumers > 0 or state.closed ~= 0 then return end
  if options.auto_delete and state.consumed == 1 then
    state.closed = 'auto_delete'
  elseif options.expires then
    -- Time in which nobody could have used the channel is not disuse.
    state.used = math.min(state.used, clock.now)
    channel.idle_until = math.max(state.used, clock.now - commit.available_for) + options.expires
    if channel.idle_until <= clock.now then state.closed, channel.idle_until = 'expired', nil end
  end
end

-- Remove every key. A script may touch only keys that it declares, so this reports the readers that it was not given.
function closing.wipe(op)
  local channel = channels.open(op.key)
  if channel.state.generation > op.generation then return {cjson.encode({gone = true})} end
  channel.result = {}
  closing.purge(channel)
  call('UNLINK', channel.hash, channel.dedupe, channel.outbox, channel.groups, channel.working)
  require('stream').wipe(op.key)
  for _, reader in ipairs(op.readers or {}) do
    call('UNLINK', unpack(KEYS, reader.key, reader.key + HELD_LISTS - 1))
    call('HDEL', channel.readers, reader.id)
  end
  local left = call('HKEYS', channel.readers)
  channel.result.unwiped = #left > 0 and left or nil
  return {cjson.encode(channel.result)}
end

return closing
