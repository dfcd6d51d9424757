-- How many ready messages a channel has of each kind, with one page of its segments. Changes nothing.
--
-- KEYS    the channel's keys
-- ARGV    the key of the entry to go on after, or ''; the most entries to give
-- Result  `Layout` of store/archive/layout.py, as JSON

local archived, channels = require('archived'), require('channel')

local channel = channels.open(1)
local plain = channel.length + channel.state.behind
local entries = archived.entries(channel, ARGV[1] == '' and '-' or '(' .. ARGV[1] .. '\255', '+', ARGV[2])
for _, entry in ipairs(entries) do entry.member = nil end
return cjson.encode({
  plain = plain, ranked = channels.ready(channel) - plain, passed = channel.state.pushed - plain,
  entries = entries[1] and entries,
})
