-- Dead letters. One waits in the channel's outbox, as "<cause as JSON>\n<element>", until a broker has stored it
-- at its new address, which may be on another shard. The outbox numbers them, so that none is stored twice:
-- `state.forwarded` is the number of the last to have left, and a letter that stays behind is `renumbered`.
--
-- Gives  add, length, pin, forget

local clock, element = require('clock'), require('element')

local outbox = {}

local call = redis.call

-- `failure` may have an `error` and a `traceback`.
function outbox.add(channel, item, reason, failure)
  local state, result = channel.state, channel.result
  if state.groups > 0 then require('channel').free_group(channel, element.group(item)) end
  if channel.options.drops then
    state.dropped, result.dropped = state.dropped + 1, (result.dropped or 0) + 1
    return
  end
  -- A whole channel may expire at once in a full Redis, so that cause takes no room: the element holds its time.
  local entry = reason == 'expired' and '\n' .. element.with_expiry(item, clock.now)
    or cjson.encode({
      reason = reason, error = failure and failure.error, traceback = failure and failure.traceback, time = clock.now,
    }) .. '\n' .. item
  call('RPUSH', channel.outbox, entry)
  state.dead_lettered = state.dead_lettered + 1
end

function outbox.length(channel)
  return channel.state.dead_lettered + channel.state.renumbered - channel.state.forwarded
end

-- Fix where the first letters go, unless a broker has done so already. Returns the routes that stand.
function outbox.pin(channel, request)
  if request.first ~= channel.state.forwarded + 1 then return nil end
  call('HSETNX', channel.hash, 'routes', request.routes)
  return call('HGET', channel.hash, 'routes')
end

-- Remove the first letters, apart from those in `keep`, which stay at the front under new numbers.
function outbox.forget(channel, request)
  local state, keep = channel.state, {}
  if request.first ~= state.forwarded + 1 then return end
  local kept = #(request.keep or {})
  if kept == 0 then
    call('LTRIM', channel.outbox, request.count, -1)
  elseif kept < request.count then
    for _, at in ipairs(request.keep) do keep[at] = true end
    for at = 0, request.count - 1 do
      if not keep[at] then call('LSET', channel.outbox, at, '') end
    end
    call('LREM', channel.outbox, request.count - kept, '')
  end
  state.forwarded, state.renumbered = state.forwarded + request.count, state.renumbered + kept
  if request.routes then call('HSET', channel.hash, 'routes', request.routes) else call('HDEL', channel.hash, 'routes') end
end

return outbox
