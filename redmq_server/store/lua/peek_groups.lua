-- Groups that have blocked messages. Changes nothing.
--
-- It looks at the groups of the oldest blocked messages, and since one deep group may have all of those, then at a
-- batch of any others.
--
-- KEYS    the channel's keys
-- ARGV    the most groups to return
-- Result  for each group: its name, how many are blocked, the age of the next, and 1 if a reader holds its first

local blocked, channels, clock, element = require('blocked'), require('channel'), require('clock'), require('element')

local channel, call, seen, reply = channels.open(1), redis.call, {}, {}
local most, budget = tonumber(ARGV[1]), channels.BATCH_BYTES

local function describe(name)
  if seen[name] or #reply >= most or budget <= 0 then return end
  local range = blocked.range(call('HGET', channel.groups, name))
  seen[name] = true
  if range.first == range.after then return end
  local item = call('HGET', channel.blocked, blocked.field(range.first, name))
  if #item < element.HEAD then item = call('HGET', channel.blocked, blocked.field(item + 1, name)) end
  local age = math.max(0, clock.now - element.stored_at(item))
  reply[#reply + 1] = {name, range.after - range.first - range.gaps, age, call('HEXISTS', channel.working, name)}
  budget = budget - #item
end

for _, field in ipairs(call('ZRANGE', channel.blocked_order, 0, 5 * channels.BATCH - 1)) do
  describe(string.match(field, '^%d+ (.*)$'))
end
if channel.state.blocked > 5 * channels.BATCH then
  for _, name in ipairs(call('HRANDFIELD', channel.groups, channels.BATCH)) do describe(name) end
end
return reply
