-- Storing an append one message at a time, because some may be refused, repeated, delayed or ranked.
-- store/results.py says what each outcome means.
--
-- Gives  one function, which returns the highest number that it settled, and as JSON the picks that it stored

local clock, element, idempotency = require('clock'), require('element'), require('idempotency')
local limits, ready = require('limits'), require('ready')

local NO_OPTIONS = {}

local function is_duplicate(channel, options)
  local seen = options.dedupe and redis.call('ZSCORE', channel.dedupe, options.dedupe)
  return seen and tonumber(seen) + channel.options.dedupe_window > clock.now
end

local function store_one(channel, item, options, append, op, commit)
  local state, now = channel.state, clock.now
  if state.closed ~= 0 then return 'closed' end
  if is_duplicate(channel, options) then return 'duplicate' end
  if channel.options.refuses and not append.force and limits.lacks_room(channel, 1, element.body_size(item)) then
    -- What a waiting reader is about to take does not count against the limit.
    require('dispatch').deliver(channel, op, commit)
    if limits.lacks_room(channel, 1, element.body_size(item)) then
      if channel.options.overflow == 'reject-dead-letter' and not append.keeps_refused then
        require('outbox').add(channel, element.ungrouped(item), 'overflow')
        -- This goes in the sender's record, so a repeat gets the same answer whatever the options are by then.
        if append.hands_over and not channel.options.drops then return 'stored' end
      end
      return 'full'
    end
  end
  if options.dedupe then state.deduped = state.deduped + redis.call('ZADD', channel.dedupe, now, options.dedupe) end
  -- `now` is rounded down, so a millisecond more keeps a delay from ending early.
  local due = options.delay and now + options.delay + 1 or options.at and options.at > now and options.at
  if options.ttl then item = element.with_expiry(item, (due or now) + options.ttl) end
  if due then
    require('delayed').add(channel, item, due)
  elseif append.grouped and not channel.options.ignores_groups then
    require('groups').join(channel, {item}, 1, 1)
  else
    ready.add(channel, item)
  end
  state.received = state.received + 1
  return 'stored'
end

return function(channel, append, index, elements, first, highest, record, op, commit)
  local picks, stored, last = append.picks and cjson.decode(append.picks), {}, -1
  local before = append.base <= highest and idempotency.stored_numbers(record)
  -- A refusal that sends the message elsewhere must stand, or a repeat would make a second copy.
  local refusals_stand = append.dead_letters or channel.options.overflow == 'reject-dead-letter'
  local stopped = false
  for i = 1, append.count do
    local pick, options, outcome = picks and picks[i] or i - 1, append.options and append.options[i] or NO_OPTIONS, nil
    local number = append.base + pick
    if number <= highest then
      outcome = before[number] and 'stored' or is_duplicate(channel, options) and 'duplicate' or 'overtaken'
    else
      outcome = stopped and 'full' or store_one(channel, elements[first + i - 1], options, append, op, commit)
      stopped = append.gapless and outcome == 'full' and not refusals_stand
      if outcome == 'stored' then stored[#stored + 1] = pick end
      if outcome == 'stored' or (outcome == 'full' and refusals_stand) then last = number end
    end
    if outcome ~= 'stored' then
      channel.result.unstored = channel.result.unstored or {}
      table.insert(channel.result.unstored, {index - 1, i - 1, outcome})
    end
  end
  return last, cjson.encode(stored)
end
