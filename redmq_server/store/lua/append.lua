-- Storing appends, each the messages of one sender for one channel. Plain messages are stored with no look at them.
--
-- Their elements come in one of two ways. Few come as arguments. Many are `pushed`: the broker has put them on the end
-- of the list already, in the same MULTI as this script, so that they never pass through Lua. Those are accepted
-- where they lie if every one of them would have been stored, and are otherwise taken off again.
--
-- Gives  accept_pushed, take_back_pushed, store

local channels, idempotency = require('channel'), require('idempotency')

local appends = {}

-- Returns the table that takes its elements.
local function count_in(channel, append)
  local state = channel.state
  state.bytes, state.largest = state.bytes + append.bytes, math.max(state.largest, append.largest)
  state.received = state.received + append.count
  return channels.extend(channel, append.count)
end

-- Returns whether it did. The broker pushes only to a channel that has no limit to refuse by.
function appends.accept_pushed(channel, op, commit)
  if commit.stale or commit.restamp or channel.state.closed ~= 0 then return false end
  if (op.pushes_back or false) ~= (channel.state.split ~= 0) then return false end
  local highest = {}
  for _, append in ipairs(op.appends) do
    if append.sender then
      if append.base <= (highest[append.sender] or idempotency.read_sender(channel.records, append)) then return false end
      highest[append.sender] = append.last
    end
  end
  for _, append in ipairs(op.appends) do
    local _, record = idempotency.read_sender(channel.records, append)
    count_in(channel, append)
    if record then idempotency.write_sender(record, append, append.last, append.picks or '') end
  end
  channel.accepted = op.pushes_back and 0 or op.pushed
  return true
end

-- With `keep`, the appends then have their elements as if they had come as arguments.
function appends.take_back_pushed(channel, op, keep)
  local list = op.pushes_back and channel.back or channel.list
  local elements, first = keep and redis.call('LRANGE', list, -op.pushed, -1), 1
  redis.call('LTRIM', list, 0, -op.pushed - 1)
  for _, append in ipairs(keep and op.appends or {}) do
    append.elements, append.first, first = elements, first, first + append.count
  end
end

function appends.store(channel, append, index, op, commit)
  local elements, first = append.elements or ARGV, append.first
  if commit.restamp then elements, first = require('element').restamped(elements, first, append.count), 1 end
  local highest, record = idempotency.read_sender(channel.records, append)
  local last, picks, options = append.last, append.picks or '', channel.options
  if append.options or append.base <= highest or channel.state.closed ~= 0
    or (options.refuses and require('limits').lacks_room(channel, append.count, append.bytes)) then
    last, picks = require('append_each')(channel, append, index, elements, first, highest, record, op, commit)
  elseif append.grouped and not options.ignores_groups then
    require('groups').join(channel, elements, first, append.count)
    channel.state.received = channel.state.received + append.count
  else
    local tail = count_in(channel, append)
    local before = #tail
    for i = 1, append.count do tail[before + i] = elements[first + i - 1] end
  end
  if record and last > highest then idempotency.write_sender(record, append, last, picks) end
end

return appends
