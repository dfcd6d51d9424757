-- The messages that wait for a reader, in delivery order.
--
-- Plain messages are in the list. One with a priority or a TTL of its own must be able to overtake or leave
-- from the middle, so it is in the sorted set `ranked`, behind a reference: band, position, serial.
-- The position counts the plain messages pushed before it, and so merges the two into one order.

local REF, ORIGIN, PLAIN_BAND = 35, 1e15, '255'
-- How far a returning message looks for its place among those that returned before it.
local MERGE_LIMIT = 256

local function head_position(channel)
  return ORIGIN + channel.state.pushed - channel.length
end

-- How many plain messages arrived before this ranked one.
local function plain_before(channel, ref)
  return min(channel.length, max(0, tonumber(sub(ref, 4, 19)) - head_position(channel)))
end

-- How many plain messages are delivered before this ranked one.
local function plain_ahead(channel, ref)
  return sub(ref, 1, 3) == PLAIN_BAND and plain_before(channel, ref) or 0
end

local function add_ready(channel, element, at_front)
  local state = channel.state
  local priority, expires = min(byte(element, PRIORITY), channel.options.max_priority), expires_at(element)
  state.bytes, state.largest = state.bytes + body_size(element), max(state.largest, #element)
  if priority == 0 and expires == 0 then
    channel.length = channel.length + 1
    if at_front then
      call('LPUSH', channel.list, element)
    else
      channel.unpushed[#channel.unpushed + 1], state.pushed = element, state.pushed + 1
    end
    return
  end
  state.serial, state.ranked = state.serial + 1, state.ranked + 1
  local position, serial = ORIGIN + state.pushed, state.serial
  if at_front then
    position, serial = priority == 0 and head_position(channel) or 0, -serial
  end
  local ref = string.format('%03d%016.0f%016.0f', 255 - priority, position, ORIGIN + serial)
  call('ZADD', channel.ranked, 0, ref .. element)
  call('ZADD', channel.arrived, serial, ref)
  if expires > 0 then call('ZADD', channel.expiry, expires, ref) end
end

local function find_ranked(channel, ref)
  return call('ZRANGEBYLEX', channel.ranked, '[' .. ref, '+', 'LIMIT', 0, 1)[1]
end

local function remove_ranked(channel, member)
  local state, ref, element = channel.state, sub(member, 1, REF), sub(member, REF + 1)
  -- By range, so that the append-only file does not get the body a second time.
  call('ZREMRANGEBYLEX', channel.ranked, '[' .. ref, '(' .. ref .. '\255')
  call('ZREM', channel.arrived, ref)
  call('ZREM', channel.expiry, ref)
  state.ranked, state.bytes = state.ranked - 1, state.bytes - body_size(element)
  return element
end

-- Remove up to `count` plain messages, and add them to `taken`. Returns their bytes.
local function take_plain(channel, count, taken)
  local source, first = channel.unpushed, channel.first_unpushed
  local in_list = channel.length - (#source - first + 1)
  if in_list > 0 then
    count = min(count, in_list)
    source, first = call('LPOP', channel.list, count), 1
  else
    channel.first_unpushed = first + count
  end
  local size, bodies, offset = 0, 0, #taken + 1 - first
  for i = first, first + count - 1 do
    -- `as_element` and `body_size` in one look, since this runs for every message.
    local element = source[i]
    local flag, narrow, _, wide, a, b, c, d = byte(element, REDELIVERED, SIZE + 3)
    if d and wide == UINT32 and narrow == UINT8 and (flag == FALSE or flag == TRUE) then
      bodies = bodies + ((a * 256 + b) * 256 + c) * 256 + d
    else
      element = as_element(element)
    end
    taken[offset + i], size = element, size + #element
  end
  channel.length, channel.state.bytes = channel.length - count, channel.state.bytes - bodies
  return size
end

-- Remove the next `count` messages, or fewer once they pass `budget` bytes. Returns them and their bytes.
local function take_ready(channel, count, budget)
  local state, taken, size = channel.state, {}, 0
  while #taken < count and size < budget and ready(channel) > 0 do
    local run = min(count - #taken, channel.length, max(1, floor((budget - size) / max(1, state.largest))))
    local member = state.ranked > 0 and call('ZRANGE', channel.ranked, 0, 0)[1]
    if member then run = min(run, plain_ahead(channel, member)) end
    if run == 0 then
      taken[#taken + 1], size = remove_ranked(channel, member), size + #member
    else
      size = size + take_plain(channel, run, taken)
    end
  end
  return taken, size
end

-- The first message of this priority, and its member of `ranked` if it has one.
local function find_next(channel, priority)
  local band = string.format('%03d', 255 - priority)
  local member = channel.state.ranked > 0
    and call('ZRANGEBYLEX', channel.ranked, '[' .. band, '(' .. band .. '\255', 'LIMIT', 0, 1)[1]
  if member and plain_ahead(channel, member) == 0 then return sub(member, REF + 1), member end
  return priority == 0 and channel.length > 0 and as_element(call('LINDEX', channel.list, 0))
end

-- The message that has waited longest, and its member of `ranked` if it has one.
local function find_oldest(channel)
  local ref = channel.state.ranked > 0 and call('ZRANGE', channel.arrived, 0, 0)[1]
  if ref and plain_before(channel, ref) == 0 then
    local member = find_ranked(channel, ref)
    return sub(member, REF + 1), member
  end
  return channel.length > 0 and as_element(call('LINDEX', channel.list, 0))
end

local function remove_oldest(channel, element, member)
  if member then return remove_ranked(channel, member) end
  call('LTRIM', channel.list, 1, -1)
  channel.length, channel.state.bytes = channel.length - 1, channel.state.bytes - body_size(element)
  return element
end

-- Put messages back at the front, but behind older ones that came back before them.
-- `elements.mixed` says that some were delivered more than once, and so were held out of their first order.
local function restore(channel, elements)
  local count, size, seen = #elements, 0, {}
  local newest = elements[1]
  for i = 2, count do
    if sent_before(newest, elements[i]) then newest = elements[i] end
  end
  for i = 1, count do
    local priority = min(byte(elements[i], PRIORITY), channel.options.max_priority)
    while not seen[priority] and #elements < count + MERGE_LIMIT and size < 2 ^ 22 do
      local front, member = find_next(channel, priority)
      if not (front and is_redelivered(front) and sent_before(front, newest)) then break end
      elements[#elements + 1], size = remove_oldest(channel, front, member), size + #front
    end
    seen[priority] = true
  end
  if elements.mixed or #elements > count then table.sort(elements, sent_before) end
  for i = #elements, 1, -1 do
    add_ready(channel, elements[i], true)
  end
end
