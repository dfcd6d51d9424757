-- Dead letters. One waits in the channel's outbox, as "<cause as JSON>\n<element>", until a broker has stored it
-- at its new address, which may be on another shard. The outbox numbers them, so that none is stored twice.

local function bury(channel, element, reason, error)
  local state, result = channel.state, channel.result
  if channel.options.drops then
    state.dropped, result.dropped = state.dropped + 1, (result.dropped or 0) + 1
  else
    call('RPUSH', channel.outbox, cjson.encode({reason = reason, error = error, time = now}) .. '\n' .. element)
    state.buried = state.buried + 1
  end
end

local function forget_forwarded(channel, number)
  local state = channel.state
  number = min(number, state.buried)
  if number > state.forwarded then
    call('LTRIM', channel.outbox, number - state.forwarded, -1)
    state.forwarded = number
  end
end
