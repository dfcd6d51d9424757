-- A channel's `max_length` and `max_bytes`.
--
-- Gives  lacks_room, drop_overflow

local channels = require('channel')

local limits = {}

function limits.lacks_room(channel, count, bytes)
  local options, state = channel.options, channel.state
  local waiting, size = channels.ready(channel) + state.blocked, state.bytes + state.blocked_bytes
  if not options.ignores_delayed then waiting, size = waiting + state.delayed, size + state.delayed_bytes end
  return (options.max_length and waiting + count > options.max_length)
    or (options.max_bytes and size + bytes > options.max_bytes)
end

-- It removes enough to make up for what the op appended, and a batch more for a limit that has been lowered.
function limits.drop_overflow(channel, op)
  local count, budget = channels.BATCH, channels.BATCH_BYTES
  for _, append in ipairs(op.appends or {}) do count, budget = count + append.count, budget + append.bytes end
  while limits.lacks_room(channel, 0, 0) do
    if count <= 0 or budget <= 0 then
      channel.result.again = true
      return
    end
    local item
    if channel.state.blocked > 0 and require('blocked').is_oldest(channel, (require('ready').find_oldest(channel))) then
      item = require('blocked').remove(channel, require('blocked').oldest(channel))
    elseif channels.ready(channel) > 0 then
      item = require('ready').remove(channel, require('ready').find_oldest(channel))
      -- The oldest is in the archive, and another commit follows its return.
      if not item then return end
    elseif channel.state.delayed > 0 and not channel.options.ignores_delayed then
      item = require('delayed').remove_first(channel, (require('delayed').at(channel, 0)))
    else
      return
    end
    require('outbox').add(channel, item, 'overflow')
    count, budget = count - 1, budget - require('element').body_size(item)
  end
end

return limits
