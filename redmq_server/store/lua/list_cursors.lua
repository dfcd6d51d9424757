-- List a stream's cursors. Changes nothing.
--
-- KEYS    the stream's keys
-- Result  the stream's first and next offsets, then each cursor's name and record: see stream_readers.lua

local channel = require('stream').open(1)
return {channel.stream.first, channel.stream.next, redis.call('HGETALL', channel.cursors)}
