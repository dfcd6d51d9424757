-- Swap messages for the segments that have been written with them. It is safe to repeat.
--
-- KEYS    the channel's keys
-- ARGV    JSON: a list of `Move`s, in the order of their planning
-- Result  for each, 1 if the channel has the segment, or 0 if its messages had changed and its claim has been dropped

local archived, channels, clock = require('archived'), require('channel'), require('clock')
local ready, segments = require('ready'), require('segments')

local call, sub, min, max = redis.call, string.sub, math.min, math.max
local REF, MARK_BYTES = ready.REF, 64
-- A segment of which only some messages expire must come back whole. It rests first, and longer the more there are.
local REST_MS, REST_PER_SEGMENT_MS = 1000, 100

local channel = channels.open(1)
local state = channel.state

-- The counters know of every change that a broker makes. This is for those of a plain Redis client.
local function has_ends(key, first, last, move)
  local function mark(index) return sub(call('LINDEX', key, index) or '', 1, MARK_BYTES) end
  return redis.sha1hex(mark(first) .. mark(last)) == move.ends
end

local swaps = {}

function swaps.back(move)
  local archive = state.archive
  if state.split == 0 or archive.moved ~= move.at or not has_ends(channel.back, 0, move.count - 1, move) then return false end
  if not segments.adopt(channel.segments, move.name, move.size) then return false end
  call('LTRIM', channel.back, move.count, -1)
  archive.moved, archive.last = archive.moved + move.count, archive.last + 1
  archived.add(channel, archived.plain_key(archive.last), move)
  return true
end

function swaps.list(move)
  local archive = state.archive
  if state.split == 0 or archive.cut ~= move.at or archive.edits ~= move.edits then return false end
  if channel.length < move.count or not has_ends(channel.list, -move.count, -1, move) then return false end
  if not segments.adopt(channel.segments, move.name, move.size) then return false end
  call('LTRIM', channel.list, 0, -move.count - 1)
  channel.length, state.behind, state.away = channel.length - move.count, state.behind + move.count, state.away + move.count
  archive.cut, archive.first = archive.cut + move.count, archive.first - 1
  archived.add(channel, archived.plain_key(archive.first), move)
  return true
end

function swaps.ranked(move)
  local refs, from, to = {}, '[' .. move.low, '(' .. move.high .. '\255'
  for i = 1, move.count do refs[i] = sub(move.refs, (i - 1) * REF + 1, i * REF) end
  if call('ZLEXCOUNT', channel.ranked, from, to) ~= move.count or call('ZLEXCOUNT', channel.archived, from, to) > 0 then
    return false
  end
  local serials = call('ZMSCORE', channel.arrived, unpack(refs))
  for i = 1, move.count do
    if not serials[i] then return false end
  end
  if not segments.adopt(channel.segments, move.name, move.size) then return false end
  call('ZREMRANGEBYLEX', channel.ranked, from, to)
  call('ZREM', channel.arrived, unpack(refs))
  call('ZREM', channel.expiry, unpack(refs))
  call('ZADD', channel.ranked, 0, ready.stub(move.low, move.time))
  call('ZADD', channel.arrived, serials[1], move.low)
  if move.soonest then
    local rested = clock.now + REST_MS + REST_PER_SEGMENT_MS * call('ZCARD', channel.archived)
    call('ZADD', channel.expiry, min(move.latest or math.huge, max(move.soonest, rested)), move.low)
  end
  state.ranked, state.away = state.ranked - move.count + 1, state.away + move.count - 1
  archived.open(channel)
  archived.add(channel, move.low, move)
  return true
end

-- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
call('HDEL', channel.hash, '')
local outcomes = {}
for i, move in ipairs(cjson.decode(ARGV[1])) do
  if not segments.has(channel.segments, move.name) then
    if swaps[move.source](move) then archived.save(channel) else segments.free(channel.segments, move.name) end
  end
  outcomes[i] = segments.has(channel.segments, move.name) and 1 or 0
end
return outcomes
