-- Bring one plain message from a segment, or from the back, to the front of its channel, where a reader can pick it.
--
-- KEYS    the channel's keys
-- ARGV    its index; its digest; and for one in a segment, the entry's key and name, and the element
-- Result  1 if it was there. A repeat finds that it is not.

local archived, channels, element = require('archived'), require('channel'), require('element')

local call, index = redis.call, tonumber(ARGV[1])
local channel = channels.open(1)
local state = channel.state

local function from_back()
  local item = call('LINDEX', channel.back, index)
  if not item or redis.sha1hex(item) ~= ARGV[2] then return nil end
  call('LSET', channel.back, index, '')
  call('LREM', channel.back, 1, '')
  require('segments').cancel_claims(channel.segments)
  return item
end

-- The segment stays as it is, and its entry notes the hole.
local function from_segment()
  local entry, item = archived.entries(channel, '[' .. ARGV[3], '+', 1)[1], ARGV[5]
  if not entry or entry.name ~= ARGV[4] then return nil end
  entry.holes = entry.holes or {}
  for _, hole in ipairs(entry.holes) do
    if hole == index then return nil end
  end
  archived.remove(channel, entry, entry.count == 1)
  entry.holes[#entry.holes + 1], entry.count, entry.bytes = index, entry.count - 1, entry.bytes - element.body_size(item)
  if entry.count > 0 then archived.add(channel, entry.key, entry) end
  return item
end

-- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
call('HDEL', channel.hash, '')
local item = (ARGV[3] and from_segment or from_back)()
if not item then return 0 end
call('LPUSH', channel.list, item)
state.behind, state.away, state.archive.edits = state.behind - 1, state.away - 1, state.archive.edits + 1
archived.save(channel)
return 1
