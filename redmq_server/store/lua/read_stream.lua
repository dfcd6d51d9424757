-- Read a stream's block from an offset on. Changes nothing.
--
-- KEYS    the stream's keys
-- ARGV    its generation; the offset; the offset to stop at
-- Result  'recent' and the elements; or 'archived', the segment, and the offset of its first message; or 'removed' and
--         the offset at which there are messages again; or 'unknown', if this Redis has never had that offset

local streams = require('stream')

local channel, offset = streams.open(1), tonumber(ARGV[2])
local stream = channel.stream
if channel.state.generation ~= tonumber(ARGV[1]) or offset >= stream.next then return {'unknown'} end
if offset < stream.first then return {'removed', stream.first} end

local block = streams.block_of(channel, offset)
local stop = block.first + block.count
if block.segment then
  -- An operator may have given it up.
  if not require('segments').has(channel.segments, block.segment) then return {'removed', stop} end
  return {'archived', block.segment, block.base}
end

stop = math.min(stop, tonumber(ARGV[3]))
local entries, reply = streams.entries(channel, offset, stop), {'recent'}
local whole = #entries == stop - offset
for i, entry in ipairs(entries) do
  -- A plain Redis client has deleted some.
  if not whole and streams.position(entry) ~= offset + i - 1 then break end
  reply[i + 1] = entry[2][2]
end
return reply[2] and reply or {'removed', entries[1] and streams.position(entries[1]) or stop}
