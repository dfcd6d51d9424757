-- Read the history of rates. Changes nothing.
--
-- KEYS    as for add_history.lua
-- ARGV    the earliest time
-- Result  the time up to which samples were trimmed, or '0'; the samples from the earliest time on

return {redis.call('HGET', KEYS[2], 'trimmed') or '0', redis.call('ZRANGEBYSCORE', KEYS[1], ARGV[1], '+inf')}
