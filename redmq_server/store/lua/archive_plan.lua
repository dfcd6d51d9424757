-- Choose the messages of a channel's next segments, and claim their names. It is safe to repeat.
--
-- KEYS    the channel's keys
-- ARGV    JSON: the channel's `generation`, the `bytes` of a segment, `names`, the broker's `node`, and a `turn`
-- Result  JSON: `busy` if another broker is at it, or `moves`, as `Move` in store/archive/moves.py

local archived, channels, clock = require('archived'), require('channel'), require('clock')
local ready, segments = require('ready'), require('segments')

local call, sub, floor, min, max = redis.call, string.sub, math.floor, math.min, math.max
local REF, MOST_PLAIN, MOST_RANKED, BUSY_MS = ready.REF, 8192, channels.BATCH, 2000
-- A segment comes back once less than so many segments' worth is ahead of it.
local READ_AHEAD = 3
-- What a message takes in Redis beyond its element.
local RANKED_OVERHEAD = 300

local request, channel = cjson.decode(ARGV[1]), channels.open(1)
local state = channel.state

-- How many of `available` messages fill a segment, and whether they do fill it. `read(skip, count)` gives some of them,
-- which only messages of very different sizes call for.
local function fit(available, most, overhead, read)
  local largest, at_hand = state.largest + overhead, channels.ready(channel) - (state.archive ~= 0 and state.archive.count or 0)
  local average = (state.bytes - (state.archive ~= 0 and state.archive.bytes or 0)) / max(1, at_hand) + overhead + 100
  local count = min(most, floor(request.bytes / max(1, largest)))
  if state.largest > 0 and (count >= 256 or (largest <= 2 * average and average <= 2 * largest)) then
    return min(max(1, count), available), available >= max(1, count)
  end
  local size, step = 0, max(1, min(100, floor(channels.BATCH_BYTES / max(1, largest))))
  count, most = 0, min(most, channels.BATCH)
  while count < min(available, most) do
    for _, item in ipairs(read(count, min(step, min(available, most) - count))) do
      count, size = count + 1, size + #item + overhead
      if size >= request.bytes then return count, true end
    end
  end
  return count, count == most
end

-- That as a number of messages, which is smaller where one alone is larger than a segment should be.
local function lead_of(count)
  return count > 1 and READ_AHEAD * count or max(1, min(READ_AHEAD, floor(READ_AHEAD * request.bytes / max(1, state.largest))))
end

-- How many messages stay at the front: as many as reading ahead can bring, so that nothing goes to and fro.
local function kept(count)
  return lead_of(count) + count - 1
end

local function from_back(moves)
  local archive, offset = state.archive, 0
  while state.split ~= 0 and #moves < #request.names do
    local count, full = fit(state.behind - archive.plain - offset, MOST_PLAIN, 0, function(skip, count)
      return call('LRANGE', channel.back, offset + skip, offset + skip + count - 1)
    end)
    if not full then return end
    moves[#moves + 1] = {source = 'back', first = offset, count = count, at = archive.moved + offset}
    offset = offset + count
  end
end

local function from_list(moves)
  local offset = 0
  while #moves < #request.names do
    local count, full = fit(channel.length - offset, MOST_PLAIN, 0, function(skip, count)
      local items, reversed = call('LRANGE', channel.list, -offset - skip - count, -offset - skip - 1), {}
      for i = #items, 1, -1 do reversed[#reversed + 1] = items[i] end
      return reversed
    end)
    if not full or channel.length - offset < kept(count) + count then return end
    local archive = archived.open(channel)
    state.split = 1
    moves[#moves + 1] = {source = 'list', first = -offset - count, count = count, at = archive.cut + offset, edits = archive.edits}
    offset = offset + count
  end
end

local function ref_at(rank)
  return sub(call('ZRANGE', channel.ranked, rank, rank)[1], 1, REF)
end

local function rank_of(ref)
  return call('ZLEXCOUNT', channel.ranked, '-', '(' .. ref)
end

-- The rank of the last message, up to `top`, that is not a stub. There may be thousands of stubs in a row.
local function last_at_hand(top)
  local function at_hand(rank)
    return rank + 1 - call('ZLEXCOUNT', channel.archived, '[0', '(' .. ref_at(rank) .. '\255')
  end
  local low, wanted = 0, top >= 0 and at_hand(top) or 0
  if wanted == 0 then return nil end
  if top == 0 or at_hand(top - 1) < wanted then return top end
  while low < top do
    local middle = floor((low + top) / 2)
    if at_hand(middle) < wanted then low = middle + 1 else top = middle end
  end
  return low
end

local function fit_ranked(first, last)
  return fit(last - first + 1, MOST_RANKED, RANKED_OVERHEAD, function(skip, count)
    return call('ZRANGE', channel.ranked, first + skip, first + skip + count - 1)
  end)
end

-- From the start of the run of one band's messages that ends at `last`, so that new ones join what is left of it.
-- Returns where the run starts.
local function from_run(moves, last, oldest)
  local ref = ref_at(last)
  local band = sub(ref, 1, 3)
  local stub = call('ZREVRANGEBYLEX', channel.archived, '(' .. ref, '[' .. band, 'LIMIT', 0, 1)[1]
  local closed = call('ZLEXCOUNT', channel.archived, '(' .. ref, '(' .. band .. '\255') > 0
  local start = stub and rank_of(sub(stub, 1, REF)) + 1 or rank_of(band)
  local size = fit_ranked(start, last)
  -- Expiry and limits take the oldest next, wherever it is in the order of delivery.
  local first = max(start, kept(size), start <= oldest and oldest <= last and oldest + size or 0)
  while first <= last and #moves < #request.names do
    local count, full = fit_ranked(first, last)
    if not (full or closed) then break end
    count = min(count, size)
    moves[#moves + 1] = {source = 'ranked', count = count, low = ref_at(first), high = ref_at(first + count - 1)}
    first = first + count
  end
  return start
end

local function from_ranked(moves)
  if state.ranked == 0 then return end
  local oldest, last = rank_of(call('ZRANGE', channel.arrived, 0, 0)[1]), last_at_hand(state.ranked - 1)
  while last and #moves == 0 do last = last_at_hand(from_run(moves, last, oldest) - 1) end
end

if state.generation ~= request.generation or state.closed ~= 0 then return '{}' end
for _, name in ipairs(segments.claims(channel.segments, clock.now - BUSY_MS, clock.now)) do
  if not string.find(name, '/' .. request.node, 1, true) then return '{"busy":true}' end
end
-- In turns, so that a part whose moves keep being refused does not starve the others.
local moves, sources = {}, {from_back, from_ranked, from_list}
for i = 0, 2 do
  if #moves == 0 then sources[(request.turn + i) % 3 + 1](moves) end
end
if #moves == 0 then return '{}' end
-- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
call('HDEL', channel.hash, '')
-- Redis holds a second copy of what is being read.
if moves[1].count == 1 and state.largest > 2 * request.bytes then moves = {moves[1]} end
for i, move in ipairs(moves) do
  move.name, move.lead = request.names[i], lead_of(move.count)
  segments.claim(channel.segments, move.name)
end
if moves[1].source == 'list' then archived.save(channel) end
return cjson.encode({moves = moves})
