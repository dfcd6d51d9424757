-- Ask about a queue's segments, and cancel claims that have been given up.
--
-- KEYS    its `segments`
-- ARGV    'page', then the first rank and how many;  or 'sizes', then names;  or 'cancel', then names
-- Result  for 'page', each name and its score; otherwise the score of each name, which is 0 if it is not there

local key, call = KEYS[1], redis.call

if ARGV[1] == 'page' then return call('ZRANGE', key, ARGV[2], ARGV[2] + ARGV[3] - 1, 'WITHSCORES') end
local scores = {}
for i = 2, #ARGV do
  local score = tonumber(call('ZSCORE', key, ARGV[i]) or 0)
  if ARGV[1] == 'cancel' and score < 0 then
    call('ZREM', key, ARGV[i])
    score = 0
  end
  scores[i - 1] = score
end
return scores
