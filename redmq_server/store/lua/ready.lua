-- The messages that wait for a reader, in delivery order.
--
-- Plain messages are in the list. One with a priority or a TTL of its own must be able to overtake or leave
-- from the middle, so it is in the sorted set `ranked`, behind a reference: band, position, serial.
-- The position counts the plain messages pushed before it, and so merges the two into one order.
--
-- Some of either kind may be in the archive, as archived.lua describes. A take stops at those. A `find_` function gives
-- a stand-in for one, which has only its time, and which `remove` refuses.
--
-- Gives  add, add_all, take, move, pick, find_next, find_oldest, find_ranked, remove, plain_ahead, priority, is_plain, stub, serial

local channels, element = require('channel'), require('element')

local ready = {REF = 35}

local call, sub, floor, min, max = redis.call, string.sub, math.floor, math.min, math.max
local body_size = element.body_size
local REF, ORIGIN, PLAIN_BAND = ready.REF, 1e15, '255'
-- The length of a stub, and what stands for the member of the first plain message behind the list.
local STUB, BEHIND = REF + 16, 'behind'

local function head_position(channel)
  return ORIGIN + channel.state.pushed - channel.length - channel.state.behind
end

function ready.stub(ref, time)
  return ref .. string.format('%016.0f', time)
end

function ready.serial(ref)
  return tonumber(sub(ref, 20, REF)) - ORIGIN
end

local function stand_in(time)
  return element.with_stored(element.of(''), time)
end

-- A move from the list to the archive counts on nothing but its front being taken.
local function note_edit(state)
  if state.split ~= 0 then state.archive.edits = state.archive.edits + 1 end
end

-- How many plain messages arrived before this ranked one.
local function plain_before(channel, ref)
  return min(channel.length + channel.state.behind, max(0, tonumber(sub(ref, 4, 19)) - head_position(channel)))
end

-- How many plain messages are delivered before this ranked one.
function ready.plain_ahead(channel, ref)
  return sub(ref, 1, 3) == PLAIN_BAND and plain_before(channel, ref) or 0
end

function ready.priority(channel, item)
  return min(element.priority(item), channel.options.max_priority)
end

function ready.is_plain(channel, item)
  return ready.priority(channel, item) == 0 and element.expires_at(item) == 0
end

-- At the back, or with `at_front`, there. A plain message with a `predecessor` goes straight behind that one.
function ready.add(channel, item, at_front, predecessor)
  local state, priority, expires = channel.state, ready.priority(channel, item), element.expires_at(item)
  state.bytes, state.largest = state.bytes + body_size(item), max(state.largest, #item)
  if priority == 0 and expires == 0 then
    if not at_front then
      local tail = channels.extend(channel, 1)
      tail[#tail + 1] = item
      return
    end
    if predecessor then call('LINSERT', channel.list, 'AFTER', predecessor, item) else call('LPUSH', channel.list, item) end
    channel.length = channel.length + 1
    return note_edit(state)
  end
  if expires > 0 and (state.ranked == 0 or state.longest_ttl > 0) then
    state.longest_ttl = max(state.longest_ttl, expires - element.stored_at(item), 1)
  elseif state.ranked == 0 then
    state.longest_ttl = 1
  end
  state.serial, state.ranked = state.serial + 1, state.ranked + 1
  local position, serial = ORIGIN + state.pushed, state.serial
  if at_front then
    position, serial = priority == 0 and head_position(channel) or 0, -serial
  end
  local ref = string.format('%03d%016.0f%016.0f', 255 - priority, position, ORIGIN + serial)
  call('ZADD', channel.ranked, 0, ref .. item)
  call('ZADD', channel.arrived, serial, ref)
  if expires > 0 then call('ZADD', channel.expiry, expires, ref) end
end

-- `add` for each, at the back. Returns their bytes.
function ready.add_all(channel, items)
  local state, bodies, size, largest, plain_size = channel.state, 0, 0, 0, element.plain_size
  for i = 1, #items do
    local item = items[i]
    local body = plain_size(item)
    if not body then
      size = 0
      for _, each in ipairs(items) do
        ready.add(channel, each)
        size = size + #each
      end
      return size
    end
    bodies, size = bodies + body, size + #item
    if #item > largest then largest = #item end
  end
  if size == 0 then return 0 end
  local tail = channels.extend(channel, #items)
  local before = #tail
  for i = 1, #items do tail[before + i] = items[i] end
  state.bytes, state.largest = state.bytes + bodies, max(state.largest, largest)
  return size
end

-- The element under this reference, and its member of `ranked`.
function ready.find_ranked(channel, ref)
  local member = call('ZRANGEBYLEX', channel.ranked, '[' .. ref, '(' .. ref .. '\255', 'LIMIT', 0, 1)[1]
  if member and #member == STUB then return stand_in(tonumber(sub(member, REF + 1))), member end
  return member and sub(member, REF + 1), member
end

-- Remove what a `find_` function found: a member of `ranked`, or with none, the head of the list.
-- Returns the item, or nil if it has yet to come back from the archive.
function ready.remove(channel, item, member)
  local state = channel.state
  if member and #member <= STUB then
    return require('gap').wait_for(channel, member ~= BEHIND and sub(member, 1, REF) or nil)
  elseif member then
    local ref = sub(member, 1, REF)
    -- By range, so that the append-only file does not get the body a second time.
    call('ZREMRANGEBYLEX', channel.ranked, '[' .. ref, '(' .. ref .. '\255')
    call('ZREM', channel.arrived, ref)
    call('ZREM', channel.expiry, ref)
    state.ranked = state.ranked - 1
  else
    call('LTRIM', channel.list, 1, -1)
    channel.length = channel.length - 1
  end
  state.bytes = state.bytes - body_size(item)
  return item
end

local function in_list(channel)
  return channel.length - (#channel.tail - channel.tail_start + 1)
end

-- Remove up to `count` plain messages, and add them to `taken`. Returns their bytes.
local function take_plain(channel, count, taken)
  local source, first = channel.tail, channel.tail_start
  if in_list(channel) > 0 then
    count = min(count, in_list(channel))
    source, first = call('LPOP', channel.list, count), 1
  else
    channel.tail_start = first + count
  end
  local size, bodies, offset = 0, 0, #taken + 1 - first
  for i = first, first + count - 1 do
    local item = source[i]
    local body = body_size(item)
    if body then bodies = bodies + body else item = element.of(item) end
    taken[offset + i], size = item, size + #item
  end
  channel.length, channel.state.bytes = channel.length - count, channel.state.bytes - bodies
  return size
end

-- Remove the next messages until `taken` has `count`, or they pass `budget` bytes. Returns their bytes.
function ready.take(channel, count, budget, taken)
  local state, size, expired = channel.state, 0, 0
  while #taken < count and size < budget and channel.length + state.ranked > 0 do
    local run = min(count - #taken, channel.length, max(1, floor((budget - size) / max(1, state.largest))))
    local member = state.ranked > 0 and call('ZRANGE', channel.ranked, 0, 0)[1]
    local ahead = member and ready.plain_ahead(channel, member)
    if member then run = min(run, ahead) end
    if run == 0 and (ahead > 0 or #member == STUB) then break end
    if channel.overdue and require('gap').expire_next(channel, run == 0 and member) then
      expired = expired + 1
      if expired == channels.BATCH then return size end
    elseif run == 0 then
      taken[#taken + 1], size = ready.remove(channel, sub(member, REF + 1), member), size + #member
    else
      size = size + take_plain(channel, run, taken)
    end
  end
  if state.archive ~= 0 and #taken < count and size < budget then channel.result.stalled = true end
  return size
end

-- Like `take`, but each message goes straight to the list `destination(i)`, so that the append-only file gets
-- no body. It stops at the first message that is not in the list.
function ready.move(channel, count, budget, taken, destination)
  if channel.overdue then return 0 end
  local state, size = channel.state, 0
  local member = state.ranked > 0 and call('ZRANGE', channel.ranked, 0, 0)[1]
  for i = 1, min(count, in_list(channel), member and ready.plain_ahead(channel, member) or count) do
    if size >= budget then break end
    local item = call('LMOVE', channel.list, destination(i), 'LEFT', 'RIGHT')
    local body = body_size(item)
    if not body then
      item, body = element.of(item), 0
      call('LSET', destination(i), -1, item)
    end
    taken[i], size, channel.length, state.bytes = item, size + #item, channel.length - 1, state.bytes - body
  end
  return size
end

-- Remove the message that find.lua reported, wherever it waits. Returns nil if it is no longer there.
function ready.pick(channel, wanted)
  if wanted.ref then
    local item, member = ready.find_ranked(channel, wanted.ref)
    return item and #member > STUB and ready.remove(channel, item, member) or nil
  end
  local item = call('LINDEX', channel.list, wanted.index)
  if not item or redis.sha1hex(item) ~= wanted.digest then return nil end
  call('LSET', channel.list, wanted.index, '')
  call('LREM', channel.list, 1, '')
  channel.length, channel.state.bytes = channel.length - 1, channel.state.bytes - body_size(item)
  note_edit(channel.state)
  return item
end

local function list_head(channel)
  return channel.length > 0 and element.of(call('LINDEX', channel.list, 0))
end

-- The first message of this priority, and its member of `ranked` if it has one.
function ready.find_next(channel, priority)
  if channel.state.ranked > 0 then
    local item, member = ready.find_ranked(channel, string.format('%03d', 255 - priority))
    if member and ready.plain_ahead(channel, member) == 0 then return item, member end
  end
  return priority == 0 and list_head(channel)
end

-- The message that has waited longest, and its member of `ranked` if it has one.
function ready.find_oldest(channel)
  local ref = channel.state.ranked > 0 and call('ZRANGE', channel.arrived, 0, 0)[1]
  if ref and plain_before(channel, ref) == 0 then return ready.find_ranked(channel, ref) end
  if channel.length == 0 and channel.state.behind > 0 then return stand_in(require('gap').find_first(channel)), BEHIND end
  return list_head(channel)
end

return ready
