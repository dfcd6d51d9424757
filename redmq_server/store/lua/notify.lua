-- Publish a notice to other brokers.
--
-- KEYS    any one key, which only picks the Redis to ask
-- ARGV    the pubsub channel; the notice

return redis.call('PUBLISH', ARGV[1], ARGV[2])
