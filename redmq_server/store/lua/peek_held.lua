-- Some of the messages that readers hold. Changes nothing.
--
-- KEYS    the channel's `readers`; then the held lists of each reader
-- ARGV    the bytes after which to stop; then for each message: its reader, the place in KEYS of that one's first
--         list, and how many of that one's unsettled messages come before it
-- Result  for each message: its reader's fencing token, and the element or '' if it is no longer there

local element, held = require('element'), require('held')

local budget, readers, reply = tonumber(ARGV[1]), {}, {}

local function load(id, key)
  local token, lists, mask = string.match(redis.call('HGET', KEYS[1], id) or '', '^(%S+) %d (%d+) (.*)$')
  local open = {}
  for at in string.gmatch(mask or '', '()0') do open[#open + 1] = at - 1 end
  return {token = tonumber(token) or -1, key = key, lists = lists or '0', open = open, masked = #(mask or '')}
end

for i = 2, #ARGV, 3 do
  if budget <= 0 then break end
  local id, before = ARGV[i], tonumber(ARGV[i + 2])
  readers[id] = readers[id] or load(id, tonumber(ARGV[i + 1]))
  local reader = readers[id]
  local item = held.get(reader, reader.open[before + 1] or reader.masked + before - #reader.open)
  reply[#reply + 1], budget = {reader.token, item and element.of(item) or ''}, budget - (item and #item or 0)
end
return reply
