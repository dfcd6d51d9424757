-- Find a stream's first message that was stored at or after a time. Changes nothing.
--
-- KEYS    the stream's keys
-- ARGV    the time
-- Result  an offset; and 1 if that is only the start of the segment that the message is in

local streams = require('stream')

local channel, time = streams.open(1), tonumber(ARGV[1])
local low, high = 0, redis.call('ZCARD', channel.blocks)
while low < high do
  local middle = math.floor((low + high) / 2)
  if streams.block_at(channel, middle).newest < time then low = middle + 1 else high = middle end
end

local block = streams.block_at(channel, low)
if not block then return {channel.stream.next, 0} end
if block.oldest >= time then return {block.first, 0} end
if block.segment then return {block.first, 1} end
for _, entry in ipairs(streams.entries(channel, block.first, block.first + block.count)) do
  local offset, stored = streams.position(entry)
  if stored >= time then return {offset, 0} end
end
return {block.first + block.count, 0}
