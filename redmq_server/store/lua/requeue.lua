-- Putting messages back at the front of a channel, but behind older ones that came back before them.
-- However many readers return theirs, each writes only in proportion to what it returns.
--
-- Gives  one function, of a channel and its returning elements in the order that they were held. If some of them had
--        been delivered before, they were held out of their first order, and `elements.mixed` must say so.

local element, ready = require('element'), require('ready')

local sent_before = element.sent_before
-- How far into the list a returning message looks for its place.
local SEARCH_DEPTH = 1024
-- What keeping the order may write, beyond twice the bytes that return.
local FREE_BYTES = 2 ^ 14

local function goes_first(waiting, item)
  return waiting and element.body_size(waiting) and element.is_redelivered(waiting) and sent_before(waiting, item)
end

-- How many of the list's first `most` messages go before `item`, and the last of those.
local function find_place(channel, item, most)
  local least, predecessor, middle = 0, nil, most
  while least < most do
    local waiting = redis.call('LINDEX', channel.list, middle - 1)
    if goes_first(waiting, item) then least, predecessor = middle, waiting else most = middle - 1 end
    middle = math.ceil((least + most) / 2)
  end
  return least, predecessor
end

local function insert_plain(channel, elements, budget)
  local place = goes_first(redis.call('LINDEX', channel.list, 0), elements[#elements]) and SEARCH_DEPTH or 0
  for i = #elements, 1, -1 do
    local predecessor
    place, predecessor = find_place(channel, elements[i], math.min(place, channel.length))
    -- The append-only file names the place by the whole of the predecessor.
    budget = budget - (predecessor and #predecessor or 0)
    if budget < 0 then place, predecessor = 0, nil end
    ready.add(channel, elements[i], true, predecessor)
  end
end

-- Nothing can be inserted among ranked messages, so the older ones come out and go back with these.
local function merge(channel, elements, budget)
  local count, newest, seen = #elements, elements[#elements], {}
  for i = 1, count do
    local priority = ready.priority(channel, elements[i])
    while not seen[priority] and budget > 0 do
      local front, member = ready.find_next(channel, priority)
      if not goes_first(front, newest) then break end
      elements[#elements + 1], budget = ready.remove(channel, front, member), budget - #front
    end
    seen[priority] = true
  end
  if #elements > count then table.sort(elements, sent_before) end
  for i = #elements, 1, -1 do ready.add(channel, elements[i], true) end
end

return function(channel, elements)
  if #elements == 0 then return end
  if elements.mixed then table.sort(elements, sent_before) end
  local plain, budget = channel.state.ranked == 0, FREE_BYTES
  for _, item in ipairs(elements) do
    plain, budget = plain and ready.is_plain(channel, item), budget + 2 * #item
  end
  if plain then insert_plain(channel, elements, budget) else merge(channel, elements, budget) end
end
