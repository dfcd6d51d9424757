-- Storing an append: the messages of one sender for one channel. store/results.py says what each outcome means.
--
-- Gives  store, drop_overflow

local channels, clock, element = require('channel'), require('clock'), require('element')
local delayed, dispatch, outbox, ready = require('delayed'), require('dispatch'), require('outbox'), require('ready')
local idempotency, unpack_block = require('idempotency'), require('blocks')

local appends = {}

local NO_OPTIONS = {}

local function lacks_room(channel, count, bytes)
  local options, state = channel.options, channel.state
  local waiting, size = channels.ready(channel), state.bytes
  if not options.ignores_delayed then waiting, size = waiting + state.delayed, size + state.delayed_bytes end
  return (options.max_length and waiting + count > options.max_length)
    or (options.max_bytes and size + bytes > options.max_bytes)
end

local function store_plain(channel, append, commit)
  local state, tail, elements, at = channel.state, channel.tail, commit.elements, commit.blocks[append.block + 1]
  local picks, before = append.picks and not append.dense and cjson.decode(append.picks), #tail
  for i = 1, append.count do
    tail[before + i] = elements[at + (picks and picks[i] or i - 1)]
  end
  channel.length, state.pushed = channel.length + append.count, state.pushed + append.count
  state.bytes, state.largest = state.bytes + append.bytes, math.max(state.largest, append.largest)
  state.received = state.received + append.count
end

local function is_duplicate(channel, options)
  local seen = options.dedupe and redis.call('ZSCORE', channel.dedupe, options.dedupe)
  return seen and tonumber(seen) + channel.options.dedupe_window > clock.now
end

local function store_one(channel, item, options, append, op, commit)
  local state, overflow, now = channel.state, channel.options.overflow, clock.now
  if state.closed ~= 0 then return 'closed' end
  if is_duplicate(channel, options) then return 'duplicate' end
  if overflow ~= 'drop-oldest' and not append.force and lacks_room(channel, 1, element.body_size(item)) then
    -- What a waiting reader is about to take does not count against the limit.
    dispatch.deliver(channel, op, commit)
    if lacks_room(channel, 1, element.body_size(item)) then
      if overflow == 'reject-dead-letter' then outbox.add(channel, item, 'overflow') end
      return 'full'
    end
  end
  if options.dedupe then state.deduped = state.deduped + redis.call('ZADD', channel.dedupe, now, options.dedupe) end
  -- `now` is rounded down, so a millisecond more keeps a delay from ending early.
  local due = options.delay and now + options.delay + 1
  if options.ttl then item = element.with_expiry(item, (due or now) + options.ttl) end
  if due then delayed.add(channel, item, due) else ready.add(channel, item) end
  state.received = state.received + 1
  return 'stored'
end

-- Returns the highest number that it settled, and the picks that it stored.
local function store_each(channel, append, index, highest, runs, op, commit)
  local elements, picks = unpack_block(append, commit)
  local before, stored, last = append.base + picks[1] <= highest and idempotency.stored_numbers(runs), {}, -1
  -- A refusal that sends the message elsewhere must stand, or a repeat would make a second copy.
  local refusals_stand = append.dead_letters or channel.options.overflow == 'reject-dead-letter'
  for i, item in ipairs(elements) do
    local number, options, outcome = append.base + picks[i], append.options and append.options[i] or NO_OPTIONS, nil
    if number <= highest then
      outcome = before[number] and 'stored' or is_duplicate(channel, options) and 'duplicate' or 'overtaken'
    else
      outcome = store_one(channel, item, options, append, op, commit)
      if outcome == 'stored' then stored[#stored + 1] = picks[i] end
      if outcome == 'stored' or (outcome == 'full' and refusals_stand) then last = number end
    end
    if outcome ~= 'stored' then
      channel.result.unstored = channel.result.unstored or {}
      table.insert(channel.result.unstored, {index - 1, i - 1, outcome})
    end
  end
  return last, cjson.encode(stored)
end

function appends.store(channel, append, index, op, commit)
  local highest, runs = idempotency.read_sender(channel.hash, append)
  local last, picks = append.last, append.picks or ''
  if append.options or append.base <= highest or channel.state.closed ~= 0
    or (channel.options.overflow ~= 'drop-oldest' and lacks_room(channel, append.count, append.bytes)) then
    last, picks = store_each(channel, append, index, highest, runs, op, commit)
  else
    store_plain(channel, append, commit)
  end
  if append.sender and last > highest then
    idempotency.write_sender(channel.hash, append, last, idempotency.add_run(runs, append, last, picks), commit)
  end
end

-- It removes enough to make up for what just `arrived`, and a batch more for a limit that has been lowered.
function appends.drop_overflow(channel, arrived, arrived_bytes)
  if channel.options.overflow ~= 'drop-oldest' then return end
  local budget = arrived_bytes + channels.BATCH_BYTES
  for _ = 1, arrived + channels.BATCH do
    if budget <= 0 then break end
    if not lacks_room(channel, 0, 0) then return end
    local item
    if channels.ready(channel) > 0 then
      item = ready.remove(channel, ready.find_oldest(channel))
    elseif channel.state.delayed > 0 and not channel.options.ignores_delayed then
      item = delayed.remove_first(channel, (delayed.at(channel, 0)))
    else
      return
    end
    outbox.add(channel, item, 'overflow')
    budget = budget - element.body_size(item)
  end
  channel.result.again = true
end

return appends
