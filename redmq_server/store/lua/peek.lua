-- A page of a channel's messages in delivery order, then those behind their groups, then delayed ones. Changes nothing.
--
-- KEYS    the channel's keys
-- ARGV    how many messages to skip; the most to return; the bytes after which to stop
-- Result  the elements, or 0 if some of the ready messages are in the archive, for which store/archive/ has a way

local channels, delayed, element, ready = require('channel'), require('delayed'), require('element'), require('ready')

local channel = channels.open(1)
local state, index, count, budget = channel.state, tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
if state.archive ~= 0 and index < channels.ready(channel) then return 0 end

local function ranked_at(rank)
  return rank < state.ranked and redis.call('ZRANGE', channel.ranked, rank, rank)[1]
end

-- Find how many ranked messages come before the first one wanted.
local rank, above = 0, state.ranked
while rank < above do
  local middle = math.floor((rank + above) / 2)
  if middle + ready.plain_ahead(channel, ranked_at(middle)) < index then rank = middle + 1 else above = middle end
end

local page = {}
local function add(item)
  page[#page + 1], index, budget = item, index + 1, budget - #item
end

while #page < count and budget > 0 and index < channels.ready(channel) + state.blocked + state.delayed do
  local member, plain = ranked_at(rank), index - rank
  local run = (member and ready.plain_ahead(channel, member) or channel.length) - plain
  if run > 0 then
    run = math.min(run, count - #page, math.max(1, math.floor(budget / math.max(1, state.largest))))
    for _, item in ipairs(redis.call('LRANGE', channel.list, plain, plain + run - 1)) do add(element.of(item)) end
  elseif member then
    add(string.sub(member, ready.REF + 1))
    rank = rank + 1
  elseif index < channels.ready(channel) + state.blocked then
    for _, item in ipairs((require('blocked').page(channel, index - channels.ready(channel), count - #page, budget))) do add(item) end
  else
    add((delayed.at(channel, index - channels.ready(channel) - state.blocked)))
  end
end
return page
