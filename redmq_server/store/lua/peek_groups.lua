-- The groups that have the oldest blocked messages. It looks at no more than a few batches of those. Changes nothing.
--
-- KEYS    the channel's keys
-- ARGV    the most groups to return
-- Result  for each group: its name, the length of its range, its next message's age, and 1 if a reader holds its first

local blocked, channels, clock, element = require('blocked'), require('channel'), require('clock'), require('element')

local channel, call, seen, reply = channels.open(1), redis.call, {}, {}
local budget = channels.BATCH_BYTES
for _, field in ipairs(call('ZRANGE', channel.blocked_order, 0, 10 * channels.BATCH - 1)) do
  if #reply >= tonumber(ARGV[1]) or budget <= 0 then break end
  local name = string.match(field, '^%d+ (.*)$')
  if not seen[name] then
    local range, item = blocked.range(call('HGET', channel.groups, name)), call('HGET', channel.blocked, field)
    local age = math.max(0, clock.now - element.stored_at(item))
    reply[#reply + 1] = {name, range.after - range.first - range.gaps, age, call('HEXISTS', channel.working, name)}
    seen[name], budget = true, budget - #item
  end
end
return reply
