-- Redis's two steps in moving the oldest blocks of a Redis stream to a segment. Each is safe to repeat.
--
-- KEYS    the stream's keys
-- ARGV    'claim', the stream's generation, the segment's name, and about how many bytes it is to have
--         'swap', the same two, the file's size, and the offsets that it starts at and stops before
--         'give_up' and the first two, for a segment that cannot be read. Readers then find its messages removed.
-- Result  of a claim: the first offset, then each message's time and element; or nothing, if there is none to move
--         of a swap: 1 if the segment has taken the place of its messages
--         of giving up: how many messages the segment had

local channels, segments, streams = require('channel'), require('segments'), require('stream')

local channel, name = streams.open(1), ARGV[3]
local stream, call = channel.stream, redis.call
local is_current = channel.state.generation == tonumber(ARGV[2]) and channel.state.closed == 0
-- The last block stays for XREAD, unless a large message has made it larger than this.
local RECENT_BYTES = 2 ^ 20
local MESSAGE_BYTES = 256

local function claim(wanted)
  local stop, size = stream.head, 0
  while is_current and stop < stream.next and size < wanted do
    local block = streams.block_of(channel, stop)
    if stop + block.count == stream.next and block.bytes < RECENT_BYTES then break end
    -- A block's bytes are those of its bodies, and it may have been filled by its headers.
    stop, size = stop + block.count, size + math.max(block.bytes + MESSAGE_BYTES * block.count, streams.BLOCK_BYTES)
  end
  local entries = stop > stream.head and streams.entries(channel, stream.head, stop) or {}
  if #entries == 0 or #entries ~= stop - stream.head then return {} end
  segments.claim(channel.segments, name)
  local reply = {stream.head}
  for i, entry in ipairs(entries) do
    reply[2 * i], reply[2 * i + 1] = select(2, streams.position(entry)), entry[2][2]
  end
  return reply
end

local function swap(size, first, stop)
  if segments.has(channel.segments, name) then return 1 end
  -- Retention may have removed its first messages meanwhile. Another broker's segment must not have taken any.
  local fits = is_current and stream.head < stop and (stream.head == first or stream.head == stream.first)
  if not (fits and segments.adopt(channel.segments, name, size)) then return 0 end
  local merged = {first = stream.head, count = 0, bytes = 0, segment = name, base = first}
  while merged.first + merged.count < stop do
    local block = streams.block_of(channel, merged.first + merged.count)
    merged.count, merged.bytes = merged.count + block.count, merged.bytes + block.bytes
    merged.oldest, merged.newest = merged.oldest or block.oldest, block.newest
  end
  streams.put_block(channel, merged)
  call('XTRIM', channel.entries, 'MINID', string.format('%d', stop))
  stream.head, stream.archived_bytes = stop, stream.archived_bytes + merged.bytes
  call('HSET', channel.hash, 'state', channels.encode_state(channel))
  return 1
end

local function give_up()
  local cursor, found = '0', nil
  repeat
    cursor, found = unpack(call('ZSCAN', channel.blocks, cursor, 'MATCH', '* ' .. name .. ' *', 'COUNT', 1000))
  until found[1] or cursor == '0'
  segments.free(channel.segments, name)
  return found[1] and streams.block_of(channel, found[2]).count or 0
end

-- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
call('HDEL', channel.hash, '')
if ARGV[1] == 'claim' then return claim(tonumber(ARGV[4])) end
if ARGV[1] == 'give_up' then return give_up() end
return swap(tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6]))
