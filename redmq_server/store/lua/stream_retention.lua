-- Removing a stream's oldest messages. Those in Redis go one by one, and a segment once all of its messages would.
--
-- Gives  apply, next_due, purge

local clock, element, streams = require('clock'), require('element'), require('stream')

local retention = {}

local call = redis.call
-- The blocks that one op removes, so that Redis never stalls.
local MOST_BLOCKS = 64
-- Every op removes what is too old, so a timer only has to free the memory of a stream that is idle.
local TIMER_MS = 1000

local function is_old(options, time)
  return options.retain and time + options.retain <= clock.now
end

local function is_over(options, bytes)
  return options.retain_bytes and bytes > options.retain_bytes
end

local function remove_block(channel, block)
  local stream, result = channel.stream, channel.result.stream
  call('ZREMRANGEBYRANK', channel.blocks, 0, 0)
  stream.first, channel.state.bytes = block.first + block.count, channel.state.bytes - block.bytes
  if block.segment then
    require('segments').free(channel.segments, block.segment)
    stream.archived_bytes, result.freed = stream.archived_bytes - block.bytes, result.freed or {}
    table.insert(result.freed, block.segment)
  end
end

-- Remove the first messages of a block in Redis. Returns whether any of it is left.
local function shorten_block(channel, block)
  local stream, state, options = channel.stream, channel.state, channel.options
  local start, stop, step = block.first, block.first + block.count, 2
  -- Usually few go, so it reads little at first.
  while block.first < stop do
    local last = math.min(stop, block.first + step)
    for _, entry in ipairs(streams.entries(channel, block.first, last)) do
      local offset, time = streams.position(entry)
      -- The newest stays whatever its size, or a send would be confirmed that nobody could read.
      if not (is_old(options, time) or (is_over(options, state.bytes) and offset < stream.next - 1)) then
        block.first, block.count, block.oldest, stream.first = offset, stop - offset, time, offset
        if offset > start then streams.put_block(channel, block, start) end
        return true
      end
      local size = element.body_size(entry[2][2])
      block.bytes, state.bytes = block.bytes - size, state.bytes - size
    end
    block.first, step = last, step * 2
  end
  block.count = 0
  remove_block(channel, block)
end

local function note_oldest(channel)
  local stream, block = channel.stream, streams.block_at(channel, 0)
  if stream.first > stream.head then
    stream.head = stream.first
    call('XTRIM', channel.entries, 'MINID', string.format('%d', stream.head))
  end
  if block then stream.oldest = block.oldest else stream.fill = 0 end
end

function retention.apply(channel)
  local stream, state, options = channel.stream, channel.state, channel.options
  if stream.first == stream.next or not (is_old(options, stream.oldest) or is_over(options, state.bytes)) then return end
  for turn = 1, MOST_BLOCKS do
    local block = streams.block_at(channel, 0)
    if not block then break end
    local rest = state.bytes - block.bytes
    if is_old(options, block.newest) or (rest > 0 and is_over(options, rest + 1)) then
      remove_block(channel, block)
    elseif block.segment or shorten_block(channel, block) then
      break
    end
    if turn == MOST_BLOCKS then channel.result.again = true end
  end
  note_oldest(channel)
end

function retention.next_due(channel)
  local stream, retain = channel.stream, channel.options.retain
  if not retain or stream.first == stream.next then return nil end
  local time = stream.head > stream.first and streams.block_at(channel, 0).newest or stream.oldest
  return math.max(time + retain, clock.now + TIMER_MS)
end

-- Returns how many messages it removed. The offsets go on from where they were.
function retention.purge(channel)
  local stream = channel.stream
  local count = stream.next - stream.first
  call('UNLINK', channel.entries, channel.blocks, channel.segments)
  stream.first, stream.head, stream.fill, stream.archived_bytes = stream.next, stream.next, 0, 0
  return count + require('closing').purge(channel)
end

return retention
