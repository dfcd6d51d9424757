-- Find a channel's plain or ranked messages by their index, which no move to or from the archive changes, and read
-- them if they are in Redis. Changes nothing.
--
-- KEYS    the channel's keys
-- ARGV    JSON: `plain`, the `index`, the most messages, bytes and segments to go through, and a `Place` to go on `from`
-- Result  a list of the messages. Or, as JSON, the `Place` of the segment that has the first, or of one on the way to it

local archived, channels, ready = require('archived'), require('channel'), require('ready')

local request, channel = cjson.decode(ARGV[1]), channels.open(1)
local state, index = channel.state, request.index

local function range(command, key, first, most)
  local fitting = math.max(1, math.floor(request.bytes / (state.largest + ready.REF)))
  return redis.call(command, key, first, first + math.min(request.count, fitting, most or fitting) - 1)
end

local function rank_of(entry)
  return redis.call('ZLEXCOUNT', channel.ranked, '-', '(' .. entry.key)
end

-- The entries to go through, and the index of the first one's first message if they go on `from` an earlier call.
local function entries_within(bounds)
  if request.from then
    local entries = archived.entries(channel, '[' .. request.from.entry.key, bounds[2], request.segments)
    if entries[1] and entries[1].name == request.from.entry.name then return entries, request.from.index end
  end
  return archived.entries(channel, bounds[1], bounds[2], request.segments)
end

local function place(entry, first)
  entry.member = nil
  return cjson.encode({entry = entry, index = first})
end

local function read_plain()
  if index < channel.length then return range('LRANGE', channel.list, index) end
  local back = channel.length + (state.archive ~= 0 and state.archive.plain or 0)
  if index >= back then return range('LRANGE', channel.back, index - back) end
  local entries, first = entries_within(archived.PLAIN)
  first = first or channel.length
  for i, entry in ipairs(entries) do
    if index < first + entry.count or i == request.segments then return place(entry, first) end
    first = first + entry.count
  end
  return {}
end

local function read_ranked()
  local entries, first = entries_within(archived.RANKED)
  -- How far the index of a message is ahead of its rank, in which a segment counts as one.
  local ahead = first and first - rank_of(entries[1]) or 0
  for i, entry in ipairs(entries) do
    first = rank_of(entry) + ahead
    if index < first then return range('ZRANGE', channel.ranked, index - ahead, first - index) end
    if index < first + entry.count or i == request.segments then return place(entry, first) end
    ahead = ahead + entry.count - 1
  end
  return range('ZRANGE', channel.ranked, index - ahead)
end

if request.plain then return read_plain() else return read_ranked() end
