-- A channel's pause and its rate, which between them set `channel.allowance`: how many messages this op may deliver.
--
-- The rate is a bucket that held `state.tokens` at the time `state.paced`. It saves up only enough to make good the
-- lateness of a timer, so a channel that has been idle starts at its rate, and not with a burst.
--
-- Gives  begin, spend, next_due

local channels, clock = require('channel'), require('clock')

local pacing = {}

-- As in broker/queues/holder.py.
local BURST_SECONDS = 0.025

local function tokens(channel)
  local state, rate = channel.state, channel.options.rate
  -- The clock may have stepped back.
  state.paced = math.min(state.paced, clock.now)
  local count, burst = state.tokens + (clock.now - state.paced) * rate / 1000, rate * BURST_SECONDS
  return count > 1 + burst and math.max(1, math.floor(burst)) or count
end

-- A replay is neither paused nor paced. It has the op to itself, so that nobody else gets past with it.
local function serves_replay(channel)
  local found = false
  for _, reader in ipairs(channel.present) do found = found or (reader.unpaced and reader.want > 0) end
  for _, reader in ipairs(found and channel.present or {}) do
    if not reader.unpaced and reader.want > 0 then reader.want, channel.result.again = 0, true end
  end
  return found
end

function pacing.begin(channel)
  if serves_replay(channel) then return end
  channel.allowance = channel.state.paused ~= 0 and 0 or math.floor(tokens(channel))
end

function pacing.spend(channel, count)
  if count == 0 then return end
  channel.state.tokens, channel.state.paced = tokens(channel) - count, clock.now
  channel.allowance = channel.allowance - count
end

-- When a message that some broker's reader is waiting for may go, or nil.
function pacing.next_due(channel)
  local state = channel.state
  if channel.allowance > 0 or state.paused ~= 0 or state.waiting == 0 or channels.ready(channel) == 0 then return nil end
  return clock.now + math.max(1, math.ceil((1 - tokens(channel)) * 1000 / channel.options.rate))
end

return pacing
