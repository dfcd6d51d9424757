-- A stream's messages and their index.
--
-- The recent messages are entries of a Redis stream, with the id <offset>-<time>. Older ones are in the archive.
-- `blocks` indexes both. A block is a run of messages that is read as one: about BLOCK_BYTES of the Redis stream, or
-- one segment. Its member is "<first offset> <count> <bytes> <oldest time> <newest time>", scored by the offset. One
-- in the archive adds "<segment> <offset of the segment's first message>".
--
-- `state.stream` has the offsets `first` (the oldest kept), `head` (the oldest in Redis) and `next`; the times
-- `oldest` and `newest`; `fill`, which is what the last block has so far; and the `archived_bytes` of bodies.
--
-- Needs  the keys of store/streams/keys.py in KEYS
-- Gives  open, block_at, block_of, put_block, entries, position, add, count, wipe

local channels, clock, element = require('channel'), require('clock'), require('element')

local streams = {BLOCK_BYTES = 2 ^ 18}

local call, format = redis.call, string.format
-- What a message counts for in a block, beyond its element.
local ENTRY_BYTES = 128

function streams.open(at, saved)
  local channel, own = channels.open(at, saved), at + channels.KEY_COUNT
  channel.entries, channel.blocks, channel.cursors, channel.segments = unpack(KEYS, own, own + 3)
  channel.stream = rawget(channel.state, 'stream')
    or {first = 0, head = 0, next = 0, oldest = 0, newest = 0, fill = 0, archived_bytes = 0, waiting = {}}
  return channel
end

local function parse(member)
  if not member then return nil end
  local first, count, bytes, oldest, newest, segment, base = string.match(member, '^(%d+) (%d+) (%d+) (%d+) (%d+) ?(%S*) ?(%d*)$')
  return {
    first = tonumber(first), count = tonumber(count), bytes = tonumber(bytes), oldest = tonumber(oldest),
    newest = tonumber(newest), segment = segment ~= '' and segment or nil, base = tonumber(base),
  }
end

function streams.block_at(channel, rank)
  return parse(call('ZRANGE', channel.blocks, rank, rank)[1])
end

function streams.block_of(channel, offset)
  return parse(call('ZREVRANGEBYSCORE', channel.blocks, offset, '-inf', 'LIMIT', 0, 1)[1])
end

-- It takes the place of every block that starts from the offset `from` to its own end.
function streams.put_block(channel, block, from)
  local member = format('%d %d %d %d %d', block.first, block.count, block.bytes, block.oldest, block.newest)
  if block.segment then member = format('%s %s %d', member, block.segment, block.base) end
  call('ZREMRANGEBYSCORE', channel.blocks, from or block.first, block.first + block.count - 1)
  call('ZADD', channel.blocks, block.first, member)
end

-- The entries from the offset `first` up to `stop`. Each is {id, {field, element}}.
function streams.entries(channel, first, stop)
  return call('XRANGE', channel.entries, format('%d', first), format('%d', stop - 1))
end

-- The offset and time of an entry.
function streams.position(entry)
  local offset, time = string.match(entry[1], '^(%d+)-(%d+)$')
  return tonumber(offset), tonumber(time)
end

function streams.add(channel, items)
  local stream = channel.stream
  -- Times never fall, even if the clock does, so that they can be searched.
  local time = math.max(clock.now, stream.newest)
  local block, suffix = stream.fill > 0 and streams.block_at(channel, -1), format('-%d', time)
  if stream.first == stream.next then stream.oldest = time end
  for i = 1, #items do
    local item = items[i]
    call('XADD', channel.entries, format('%d', stream.next) .. suffix, 'element', item)
    block = block or {first = stream.next, count = 0, bytes = 0, oldest = time}
    block.count, block.bytes, block.newest = block.count + 1, block.bytes + element.body_size(item), time
    stream.next, stream.fill = stream.next + 1, stream.fill + #item + ENTRY_BYTES
    if stream.fill >= streams.BLOCK_BYTES then
      streams.put_block(channel, block)
      block, stream.fill = nil, 0
    end
  end
  if block then streams.put_block(channel, block) end
  stream.newest = time
end

-- Put right what inspect.lua has counted, if the channel is a stream.
function streams.count(channel, stats)
  local stream = channel.state.stream
  if stream.generation ~= channel.state.generation then return end
  stats.ready, stats.first_offset, stats.next_offset = stream.next - stream.first, stream.first, stream.next
  stats.archived, stats.archived_bytes = stream.head - stream.first, stream.archived_bytes
  stats.age = stats.ready > 0 and math.max(0, clock.now - stream.oldest) / 1000 or nil
end

function streams.wipe(at)
  call('UNLINK', unpack(KEYS, at + channels.KEY_COUNT, at + channels.KEY_COUNT + 3))
end

return streams
