-- Where a channel's ready messages are, with one page of its segments. Changes nothing.
--
-- KEYS    the channel's keys
-- ARGV    the key of the entry to go on after, or ''; the most entries to give
-- Result  `Layout` of store/archive/layout.py, as JSON

local archived, channels, ready = require('archived'), require('channel'), require('ready')

local channel = channels.open(1)
local state = channel.state
local entries = archived.entries(channel, ARGV[1] == '' and '-' or '(' .. ARGV[1] .. '\255', '+', ARGV[2])
for _, entry in ipairs(entries) do
  entry.member = nil
  if #entry.key == ready.REF then entry.rank = redis.call('ZLEXCOUNT', channel.ranked, '-', '(' .. entry.key) end
end
return cjson.encode({
  front = channel.length, back = state.behind - (state.archive ~= 0 and state.archive.plain or 0), ranked = state.ranked,
  passed = state.pushed - channel.length - state.behind, largest = state.largest, entries = entries[1] and entries,
})
