-- Emptying a channel, and removing every trace of a deleted one.

local function purge(channel)
  local state = channel.state
  local count = ready(channel) + state.delayed
  call('UNLINK', channel.list, channel.ranked, channel.expiry, channel.arrived, channel.delayed)
  channel.length, state.ranked, state.delayed = 0, 0, 0
  return count
end

-- A script may touch only keys that it declares, so this reports the readers whose lists it was not given.
local function wipe(channel, step)
  purge(channel)
  call('UNLINK', channel.marks, channel.dedupe, channel.outbox)
  for _, hand in ipairs(step.hands or {}) do
    call('UNLINK', KEYS[hand.key])
    call('HDEL', channel.readers, hand.id)
  end
  local readers = call('HKEYS', channel.readers)
  return {readers = #readers > 0 and readers or nil}
end
