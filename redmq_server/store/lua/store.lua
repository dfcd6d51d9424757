-- Storing a parcel: the messages of one sender for one channel.
--
-- Its verdicts have a letter for each message: s stored, d duplicate, f full, o overtaken. A number is overtaken
-- when a later one of its sender is stored here and it is not, so that storing it now would break their order.

local function parcel_picks(parcel)
  if parcel.picks then return cjson.decode(parcel.picks) end
  local picks = {}
  for i = 1, parcel.count do picks[i] = i - 1 end
  return picks
end

local function parcel_elements(parcel, picks, commit)
  local elements, at = {}, commit.blocks[parcel.block + 1]
  for i = 1, parcel.count do
    elements[i] = ARGV[at + (parcel.dense and i - 1 or picks[i])]
  end
  return elements
end

local function lacks_room(channel, count, bytes)
  local options, state = channel.options, channel.state
  local waiting = ready(channel) + (options.overflow == 'drop-oldest' and 0 or state.delayed)
  return (options.max_length and waiting + count > options.max_length)
    or (options.max_bytes and state.bytes + bytes > options.max_bytes)
end

local function store_plain(channel, parcel, commit)
  local state = channel.state
  local unpushed, at = channel.unpushed, commit.blocks[parcel.block + 1]
  local picks, before = parcel.picks and not parcel.dense and cjson.decode(parcel.picks), #unpushed
  for i = 1, parcel.count do
    unpushed[before + i] = ARGV[at + (picks and picks[i] or i - 1)]
  end
  channel.length, state.pushed = channel.length + parcel.count, state.pushed + parcel.count
  state.bytes, state.largest = state.bytes + parcel.bytes, max(state.largest, parcel.largest)
  state.received = state.received + parcel.count
end

local function is_duplicate(channel, terms)
  local seen = terms.dedupe and call('ZSCORE', channel.dedupe, terms.dedupe)
  return seen and tonumber(seen) + channel.options.dedupe_window > now
end

local function store_one(channel, element, terms, parcel, step, commit)
  local state, options = channel.state, channel.options
  if is_duplicate(channel, terms) then return 'd' end
  if options.overflow ~= 'drop-oldest' and not parcel.force and lacks_room(channel, 1, body_size(element)) then
    -- What a waiting reader is about to take does not count against the limit.
    deal(channel, step, commit)
    if lacks_room(channel, 1, body_size(element)) then
      if options.overflow == 'reject-dead-letter' then bury(channel, element, 'overflow') end
      return 'f'
    end
  end
  if terms.dedupe then state.deduped = state.deduped + call('ZADD', channel.dedupe, now, terms.dedupe) end
  -- `now` is rounded down, so a millisecond more keeps a delay from ending early.
  local due = terms.delay and now + terms.delay + 1
  if terms.ttl then element = with_time(element, EXPIRES, (due or now) + terms.ttl) end
  if due then delay(channel, element, due) else add_ready(channel, element) end
  state.received = state.received + 1
  return 's'
end

-- Returns the verdicts and the picks that it stored.
local function store_each(channel, parcel, highest, runs, step, commit)
  local picks, verdicts, stored = parcel_picks(parcel), {}, {}
  local before = parcel.base + picks[1] <= highest and stored_numbers(runs)
  for i, element in ipairs(parcel_elements(parcel, picks, commit)) do
    local number, terms = parcel.base + picks[i], parcel.terms and parcel.terms[i] or {}
    if number <= highest then
      verdicts[i] = before[number] and 's' or is_duplicate(channel, terms) and 'd' or 'o'
    else
      verdicts[i] = store_one(channel, element, terms, parcel, step, commit)
      if verdicts[i] == 's' then stored[#stored + 1] = picks[i] end
    end
  end
  return table.concat(verdicts), stored
end

local function broadcast(parcel, highest, commit)
  local picks = parcel_picks(parcel)
  for i, element in ipairs(parcel_elements(parcel, picks, commit)) do
    if parcel.base + picks[i] > highest then call('PUBLISH', parcel.broadcasts[i], element) end
  end
end

-- Returns the verdicts, or '' when every message was stored.
local function store(channel, parcel, step, commit)
  local field, highest, runs = parcel.sender and 'sender:' .. parcel.sender, nil, nil
  if field then highest, runs = read_mark(channel, field) end
  highest, runs = highest or -1, runs or ''
  local verdicts, last, picks = '', parcel.last, parcel.picks or ''
  if parcel.broadcasts then
    broadcast(parcel, highest, commit)
  elseif parcel.terms or parcel.base <= highest
    or (channel.options.overflow ~= 'drop-oldest' and lacks_room(channel, parcel.count, parcel.bytes)) then
    local stored
    verdicts, stored = store_each(channel, parcel, highest, runs, step, commit)
    last, picks = #stored > 0 and parcel.base + stored[#stored] or -1, cjson.encode(stored)
  else
    store_plain(channel, parcel, commit)
  end
  if field and last > highest then
    runs = unanswered_runs(runs, parcel.answered) .. parcel.base .. ' ' .. last .. ' ' .. picks .. ';'
    write_mark(channel, field, SENDER_MARK_MS, last, parcel.broadcasts and '' or runs)
  end
  return verdicts
end

local function drop_overflow(channel, arrived)
  if channel.options.overflow ~= 'drop-oldest' then return end
  -- Enough to make up for what just arrived, and a batch more for a limit that has been lowered.
  for _ = 1, arrived + BATCH do
    if ready(channel) == 0 or not lacks_room(channel, 0, 0) then return end
    bury(channel, remove_oldest(channel, find_oldest(channel)), 'overflow')
  end
  channel.result.again = true
end
