-- The oldest dead letters that wait to be forwarded. Changes nothing.
--
-- KEYS    the channel's keys
-- ARGV    the most to return; their most bytes; 1 to return the first whatever its size
-- Result  the number of the first; their pinned routes or ''; how many wait; then each entry

local channels = require('channel')

local channel = channels.open(1)
local state, budget = channel.state, tonumber(ARGV[2])
local reply = {state.forwarded + 1, redis.call('HGET', channel.hash, 'routes') or '', require('outbox').length(channel)}
for at = 0, tonumber(ARGV[1]) - 1 do
  local entry = redis.call('LINDEX', channel.outbox, at)
  if not entry or (#entry > budget and (at > 0 or ARGV[3] ~= '1')) then break end
  reply[#reply + 1], budget = entry, budget - #entry
end
return reply
