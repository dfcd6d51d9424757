-- Finding delayed messages by id, to cancel them or to end their delay.
--
-- The sorted set `delayed_ids` has a member for each: its id, its serial and its due time. A channel keeps that index
-- only from the first time that it is asked until it has no delayed message. `state.indexed` is the cursor of the scan
-- that builds it, a batch in each op, and then DONE.
--
-- Gives  add, remove, drop, serve

local channels, clock, element = require('channel'), require('clock'), require('element')

local ids = {}

local call, sub = redis.call, string.sub
local DONE, ID_BYTES, SERIAL = 'done', 16, 16

local function entry(member, due)
  return sub(member, SERIAL + 5, SERIAL + 4 + ID_BYTES) .. sub(member, 1, SERIAL) .. string.format('%.0f', due)
end

function ids.add(channel, member, due) call('ZADD', channel.delayed_ids, 0, entry(member, due)) end
function ids.remove(channel, member, due) call('ZREM', channel.delayed_ids, entry(member, due)) end

function ids.drop(channel)
  call('UNLINK', channel.delayed_ids)
  channel.state.indexed = nil
end

local function build(channel)
  local state, entries = channel.state, {}
  if state.indexed == DONE or channel.has_indexed then return end
  local count = math.min(channels.BATCH, math.ceil(channels.BATCH_BYTES * state.delayed / (state.delayed_bytes + 1)))
  local cursor, found = unpack(call('ZSCAN', channel.delayed, state.indexed, 'COUNT', count))
  for i = 1, #found, 2 do entries[i], entries[i + 1] = '0', entry(found[i], tonumber(found[i + 1])) end
  channels.call_all('ZADD', channel.delayed_ids, entries)
  state.indexed, channel.has_indexed = tonumber(cursor) == 0 and DONE or cursor, true
end

-- Messages that are due together are in the order of their serials.
local function rank_of(channel, serial, due)
  local low, high = call('ZCOUNT', channel.delayed, '-inf', '(' .. due), call('ZCOUNT', channel.delayed, '-inf', due) - 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    local member = call('ZRANGE', channel.delayed, middle, middle)[1]
    if tonumber(sub(member, 1, SERIAL)) < serial then low = middle + 1 else high = middle end
  end
  return low
end

local function end_delay(channel, delayed, item, due)
  -- The TTL of a message that was sent with a delay starts when that ends.
  local expires = not element.is_redelivered(item) and element.expires_at(item) or 0
  delayed.add(channel, expires > 0 and element.with_expiry(item, expires - due + clock.now) or item, clock.now)
end

-- Serve an `EndDelay`. `delayed` is that module, which requires this one.
function ids.serve(channel, request, delayed)
  local state, result = channel.state, channel.result
  if state.delayed == 0 then return end
  build(channel)
  if state.indexed ~= DONE then
    result.indexing = true
    return
  end
  local id = string.gsub(request.id, '..', function(hex) return string.char(tonumber(hex, 16)) end)
  -- Copies of one message can meet in a channel as dead letters.
  for _, found in ipairs(call('ZRANGEBYLEX', channel.delayed_ids, '[' .. id, '(' .. id .. '\255')) do
    local due = sub(found, ID_BYTES + SERIAL + 1)
    local item = delayed.remove(channel, rank_of(channel, tonumber(sub(found, ID_BYTES + 1, ID_BYTES + SERIAL)), due))
    if not request.cancel then
      end_delay(channel, delayed, item, tonumber(due))
    elseif state.groups > 0 and element.is_redelivered(item) then
      channels.free_group(channel, element.group(item))
    end
    result.found = result.found or {}
    table.insert(result.found, request.id)
  end
end

return ids
