-- The oldest dead letters that wait to be forwarded. Changes nothing.
--
-- KEYS    the channel's keys
-- ARGV    the most to return; the bytes after which to stop
-- Result  the number of the first, then each entry

local channel = open_channel(1)
local reply, budget = {channel.state.forwarded + 1}, tonumber(ARGV[2])
for at = 0, tonumber(ARGV[1]) - 1 do
  local entry = budget > 0 and call('LINDEX', channel.outbox, at)
  if not entry then break end
  reply[#reply + 1], budget = entry, budget - #entry
end
return reply
