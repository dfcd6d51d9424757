-- A page of a channel's messages in delivery order, with delayed ones after the ready ones. Changes nothing.
--
-- KEYS    the channel's keys
-- ARGV    how many messages to skip; the most to return; the bytes after which to stop
-- Result  the elements

local channel = open_channel(1)
local state, index, count, budget = channel.state, tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

local function ranked_at(rank)
  return rank < state.ranked and call('ZRANGE', channel.ranked, rank, rank)[1]
end

-- Find how many ranked messages come before the first one wanted.
local rank, above = 0, state.ranked
while rank < above do
  local middle = floor((rank + above) / 2)
  if middle + plain_ahead(channel, ranked_at(middle)) < index then rank = middle + 1 else above = middle end
end

local page = {}
local function add(element)
  page[#page + 1], index, budget = element, index + 1, budget - #element
end

while #page < count and budget > 0 and index < ready(channel) + state.delayed do
  local member, plain = ranked_at(rank), index - rank
  local run = (member and plain_ahead(channel, member) or channel.length) - plain
  if run > 0 then
    run = min(run, count - #page, max(1, floor(budget / max(1, state.largest))))
    for _, element in ipairs(call('LRANGE', channel.list, plain, plain + run - 1)) do add(as_element(element)) end
  elseif member then
    add(sub(member, REF + 1))
    rank = rank + 1
  else
    local at = index - ready(channel)
    add(sub(call('ZRANGE', channel.delayed, at, at)[1], SERIAL + 1))
  end
end
return page
