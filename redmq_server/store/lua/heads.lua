-- The oldest ready message of some channels, without its body. Changes nothing.
--
-- KEYS    each channel's keys
-- ARGV    the most bytes to return for one channel
-- Result  for each channel an element with an empty body, or ''

local channels, element, ready = require('channel'), require('element'), require('ready')

-- MessagePack's key `body`, and the type byte of bytes whose length takes 1, 2 or 4 more.
local function body_start(size)
  local width = size < 2 ^ 8 and 1 or size < 2 ^ 16 and 2 or 4
  local length = {}
  for i = width, 1, -1 do length[i], size = size % 256, math.floor(size / 256) end
  return '\164body' .. string.char(width == 4 and 198 or 195 + width, unpack(length))
end

local function head(at)
  local item = ready.find_oldest(channels.open(at))
  local size = item and element.body_size(item)
  if not size or #item - size > tonumber(ARGV[1]) then return '' end
  local first, last = string.find(item, body_start(size), 52, true)
  return string.sub(item, 1, first - 1) .. body_start(0) .. string.sub(item, last + size + 1)
end

local replies = {}
for at = 1, #KEYS, channels.KEY_COUNT do
  -- As in inspect.lua, a damaged channel stops no listing.
  local ok, found = pcall(head, at)
  replies[#replies + 1] = ok and found or ''
end
return replies
