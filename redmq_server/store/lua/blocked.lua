-- The messages that wait behind another of their group.
--
-- Each is a field of the hash `blocked`, named "<number> <group>". A group's numbers are a range, from `first` up to
-- but not including `after`, of which `gaps` have left from its middle. The fields at both ends of a gap hold each
-- other's number, so that one of any length is passed in one step. The sorted sets `blocked_order` and
-- `blocked_expiry` have the fields by arrival and by their own TTL.
--
-- Gives  field, range, record, add, take_first, remove, pick, page, oldest, is_oldest, find_expired

local channels, clock, element = require('channel'), require('clock'), require('element')

local blocked = {}

local call, call_all, body_size, match = redis.call, channels.call_all, element.body_size, string.match

-- Each number as text, with a space behind it. Lua is slow to write a number, and groups mostly use the same few.
local spelled = setmetatable({}, {__index = function(known, number)
  known[number] = string.format('%d ', number)
  return known[number]
end})

function blocked.field(number, name)
  return spelled[number] .. name
end

-- A group's range from its record in `groups`, and back.
function blocked.range(record)
  if record == '' then return {first = 0, after = 0, gaps = 0} end
  local first, after, gaps = match(record, '(%d+) (%d+) (%d+)')
  return {first = first + 0, after = after + 0, gaps = gaps + 0}
end

function blocked.record(range)
  if range.first == range.after then return '' end
  return spelled[range.first] .. spelled[range.after] .. spelled[range.gaps]
end

-- `fields` has each field and then its element.
function blocked.add(channel, fields)
  local state, order, expiry = channel.state, {}, {}
  local serial, bytes, largest = state.serial, 0, state.largest_blocked
  for i = 1, #fields, 2 do
    local item = fields[i + 1]
    local plain = element.plain_size(item)
    local expires = plain and 0 or element.expires_at(item)
    serial, bytes = serial + 1, bytes + (plain or body_size(item))
    order[i], order[i + 1] = string.format('%d', serial), fields[i]
    if #item > largest then largest = #item end
    if expires > 0 then expiry[#expiry + 1], expiry[#expiry + 2] = expires, fields[i] end
  end
  call_all('HSET', channel.blocked, fields)
  call_all('ZADD', channel.blocked_order, order)
  call_all('ZADD', channel.blocked_expiry, expiry)
  state.serial, state.blocked, state.expiring = serial, state.blocked + #fields / 2, state.expiring + #expiry / 2
  state.blocked_bytes, state.largest_blocked = state.blocked_bytes + bytes, largest
end

local function forget(channel, fields, bytes)
  local state = channel.state
  call_all('HDEL', channel.blocked, fields)
  call_all('ZREM', channel.blocked_order, fields)
  if state.expiring > 0 and #fields > 0 then
    call_all('ZREM', channel.blocked_expiry, fields)
    state.expiring = call('ZCARD', channel.blocked_expiry)
  end
  state.blocked, state.blocked_bytes = state.blocked - #fields, state.blocked_bytes - bytes
  if state.blocked == 0 then state.largest_blocked = nil end
end

-- If a gap ends at this number, remove its marks and return its other end.
local function open_gap(channel, name, number)
  local field = spelled[number] .. name
  local other = call('HSTRLEN', channel.blocked, field) < element.HEAD and call('HGET', channel.blocked, field)
  if other then call('HDEL', channel.blocked, field, other .. ' ' .. name) end
  return other and tonumber(other)
end

-- Remove and return the first blocked message of each of these groups, and bring their `ranges` up to date.
function blocked.take_first(channel, names, ranges)
  local fields, bytes = {}, 0
  for i, name in ipairs(names) do fields[i] = spelled[ranges[name].first] .. name end
  local elements = call_all('HMGET', channel.blocked, fields)
  for i, name in ipairs(names) do
    local range = ranges[name]
    if #elements[i] < element.HEAD then
      local beyond = open_gap(channel, name, range.first) + 1
      range.first, range.gaps = beyond, range.gaps - (beyond - range.first)
      fields[i] = spelled[range.first] .. name
      elements[i] = call('HGET', channel.blocked, fields[i])
    end
    range.first, bytes = range.first + 1, bytes + body_size(elements[i])
  end
  forget(channel, fields, bytes)
  return elements
end

-- Remove one out of its turn. The element that this returns no longer counts as the first of its group.
function blocked.remove(channel, field, item)
  local number, name = match(field, '^(%d+) (.*)$')
  local range, at = blocked.range(call('HGET', channel.groups, name)), tonumber(number)
  forget(channel, {field}, body_size(item))
  local low = at > range.first and open_gap(channel, name, at - 1) or at
  local high = at + 1 < range.after and open_gap(channel, name, at + 1) or at
  if low == range.first then
    range.first, range.gaps = high + 1, range.gaps - (high - low)
  elseif high + 1 == range.after then
    range.after, range.gaps = low, range.gaps - (high - low)
  else
    range.gaps = range.gaps + 1
    call('HSET', channel.blocked, spelled[low] .. name, tostring(high), spelled[high] .. name, tostring(low))
  end
  call('HSET', channel.groups, name, blocked.record(range))
  return element.ungrouped(item)
end

-- Remove the message that find.lua reported. Returns nil if it is no longer there.
function blocked.pick(channel, wanted)
  local item = call('HGET', channel.blocked, wanted.field)
  return item and redis.sha1hex(item) == wanted.digest and blocked.remove(channel, wanted.field, item) or nil
end

-- Up to `count` elements from this place on, counting from 0 by arrival, within about `budget` bytes; and their fields.
function blocked.page(channel, rank, count, budget)
  count = math.min(count, math.max(1, math.floor(budget / math.max(1, channel.state.largest_blocked))))
  local fields = call('ZRANGE', channel.blocked_order, rank, rank + count - 1)
  return call_all('HMGET', channel.blocked, fields), fields
end

-- The field of the one that has waited longest, and its element.
function blocked.oldest(channel)
  local field = call('ZRANGE', channel.blocked_order, 0, 0)[1]
  return field, call('HGET', channel.blocked, field)
end

-- Whether that one is older than `item`, or there is no `item`.
function blocked.is_oldest(channel, item)
  return not item or element.sent_before(select(2, blocked.oldest(channel)), item)
end

-- The field and element of one whose own TTL has ended.
function blocked.find_expired(channel)
  local field = call('ZRANGEBYSCORE', channel.blocked_expiry, '-inf', clock.now, 'LIMIT', 0, 1)[1]
  return field, field and call('HGET', channel.blocked, field)
end

return blocked
