-- Groups: of the messages that share one, only the first is ever ready, held or in backoff. The rest are blocked.
--
-- So no reader, on any broker, can be given a message out of its group's order, and however many are blocked, none
-- stands in another group's way. A group has a field in `groups` for as long as it has a message, and one in
-- `working` while a reader holds its first. Each function takes a batch, and costs a few commands for all of it.
--
-- Gives  join, hand_out, take_back, finish, move_on, purge

local blocked, channels, element = require('blocked'), require('channel'), require('element')
local ready = require('ready')

local groups = {}

local call_all, group_of = channels.call_all, element.group
-- A field of `blocked` that is no message's, since theirs start with a number.
local LEFT_OVER = 'freed'

-- The range of each of these groups, by name, or false for one that has no message.
local function read_ranges(channel, names)
  local ranges = {}
  for i, record in ipairs(call_all('HMGET', channel.groups, names)) do ranges[names[i]] = record and blocked.range(record) end
  return ranges
end

local function distinct(names)
  local seen, once = {}, {}
  for i = 1, #names do
    local name = names[i]
    if name and not seen[name] then seen[name], once[#once + 1] = true, name end
  end
  return once
end

-- Add `count` new messages from `first` on, each behind any others of its group.
function groups.join(channel, elements, first, count)
  local names, ahead, behind, records, state = {}, {}, {}, {}, channel.state
  for i = 1, count do names[i] = group_of(elements[first + i - 1]) or false end
  local once = distinct(names)
  local ranges = read_ranges(channel, once)
  for i = 1, count do
    local item, name = elements[first + i - 1], names[i]
    local range = name and ranges[name]
    if range then
      behind[#behind + 1], behind[#behind + 2], range.after = blocked.field(range.after, name), item, range.after + 1
    else
      if name then ranges[name], state.groups = blocked.range(''), state.groups + 1 end
      ahead[#ahead + 1] = item
    end
  end
  ready.add_all(channel, ahead)
  for i, name in ipairs(once) do records[2 * i - 1], records[2 * i] = name, blocked.record(ranges[name]) end
  call_all('HSET', channel.groups, records)
  blocked.add(channel, behind)
end

function groups.hand_out(channel, elements)
  local fields = {}
  for i = 1, #elements do
    local name = group_of(elements[i])
    if name then fields[#fields + 1], fields[#fields + 2] = name, '' end
  end
  call_all('HSET', channel.working, fields)
end

-- A reader no longer holds this message, which is still the first of its group.
function groups.take_back(channel, item)
  local name = group_of(item)
  if name then redis.call('HDEL', channel.working, name) end
end

-- A reader has acked the first messages of these groups.
function groups.finish(channel, names)
  call_all('HDEL', channel.working, names)
  for i = 1, #names do channels.free_group(channel, names[i]) end
end

-- Some of the groups whose first messages a plain Redis client has popped, which leaves nobody to finish them.
local function orphans(channel)
  local state = channel.state
  if channels.ready(channel) + state.held + state.delayed > 0 then return {} end
  return redis.call('HRANDFIELD', channel.groups, channels.BATCH)
end

-- The groups whose first message has gone, those that the last op left over first.
local function take_freed(channel)
  local state, names = channel.state, channel.freed
  if state.left_over ~= 0 then
    names = cjson.decode(redis.call('HGET', channel.blocked, LEFT_OVER))
    for _, name in ipairs(channel.freed or {}) do names[#names + 1] = name end
    redis.call('HDEL', channel.blocked, LEFT_OVER)
  end
  channel.freed, state.left_over = nil, nil
  return distinct(names or orphans(channel))
end

-- Returns how many messages became ready, and their bytes.
local function move_batch_on(channel, names)
  local ranges, going_on, ended, records = read_ranges(channel, names), {}, {}, {}
  local ttl = channel.options.ttl
  for _, name in ipairs(names) do
    local range = ranges[name]
    local outcome = range and (range.first < range.after and going_on or ended)
    if outcome then outcome[#outcome + 1] = name end
  end
  call_all('HDEL', channel.groups, ended)
  channel.state.groups = channel.state.groups - #ended
  local items = blocked.take_first(channel, going_on, ranges)
  for i, name in ipairs(going_on) do
    -- The channel's TTL looks only at the front, and this message is older than those ahead of it.
    if ttl then items[i] = element.within_ttl(items[i], ttl) end
    records[2 * i - 1], records[2 * i] = name, blocked.record(ranges[name])
  end
  call_all('HSET', channel.groups, records)
  return #going_on, ready.add_all(channel, items)
end

-- Make ready the next message of each group whose first has gone, and return how many. They go to the back, so that
-- groups take turns.
function groups.move_on(channel)
  local names, state, done, moved, budget = take_freed(channel), channel.state, 0, 0, channels.BATCH_BYTES
  while done < math.min(#names, 5 * channels.BATCH) and budget > 0 do
    local last = math.min(#names, done + math.min(channels.BATCH, math.ceil(budget / (state.largest_blocked + 1))))
    local count, bytes = move_batch_on(channel, {unpack(names, done + 1, last)})
    done, moved, budget = last, moved + count, budget - bytes
  end
  if done < #names then
    local rest = {}
    for i = done + 1, #names do rest[i - done] = names[i] end
    redis.call('HSET', channel.blocked, LEFT_OVER, cjson.encode(rest))
    state.left_over, channel.result.again = true, true
  end
  return moved
end

-- The groups that readers are working on stay, so that a later message still waits for them.
function groups.purge(channel)
  local state = channel.state
  redis.call('UNLINK', channel.groups, channel.blocked, channel.blocked_order, channel.blocked_expiry)
  state.groups, state.blocked, state.blocked_bytes, state.expiring = redis.call('HLEN', channel.working), 0, 0, 0
  if state.groups > 0 then redis.call('COPY', channel.working, channel.groups) end
  channel.freed, state.left_over, state.largest_blocked = nil, nil, nil
end

return groups
