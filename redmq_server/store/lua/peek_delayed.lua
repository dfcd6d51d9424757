-- A page of a channel's delayed messages, by due time. Changes nothing.
--
-- KEYS    the channel's keys
-- ARGV    how many messages to skip; the most to return; the bytes after which to stop
-- Result  for each message: the element, and when it is due

local channel, delayed = require('channel').open(1), require('delayed')

local start, budget, page = tonumber(ARGV[1]), tonumber(ARGV[3]), {}
for rank = start, math.min(channel.state.delayed, start + ARGV[2]) - 1 do
  local item, due = delayed.at(channel, rank)
  if not item or budget <= 0 then break end
  page[#page + 1], budget = {item, due}, budget - #item
end
return page
