-- Note the figures that some channels were last sampled with. They live in the state hash, and so go with the channel.
--
-- KEYS    each channel's state hash
-- ARGV    each channel's figures, as a JSON array
-- Result  each channel's figures until now, or ''

local earlier = {}
for i, hash in ipairs(KEYS) do
  local state, sampled = unpack(redis.call('HMGET', hash, 'state', 'sampled'))
  if state and sampled ~= ARGV[i] then redis.call('HSET', hash, 'sampled', ARGV[i]) end
  earlier[i] = sampled or ''
end
return earlier
