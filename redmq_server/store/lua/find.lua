-- One page of a search for ready messages by id. Changes nothing.
--
-- It goes from the back to the front, so that messages which leave meanwhile make it miss none.
--
-- KEYS    the channel's keys
-- ARGV    'list', 'back', 'ranked' or 'blocked'; the index to search below, or -1 for the end; the bytes of a page;
--         the ids, joined
-- Result  the index to go on below, then for each match: its index, its reference, field or '', and the element

local channels, ready = require('channel'), require('ready')

local ID_START, ID_BYTES = 5, 16

local channel, wanted = channels.open(1), {}
for at = 1, #ARGV[4], ID_BYTES do wanted[string.sub(ARGV[4], at, at + ID_BYTES - 1)] = true end

local ranked, stop = ARGV[1] == 'ranked', tonumber(ARGV[2])
local length, skip = ranked and channel.state.ranked or channel.length, ranked and ready.REF or 0
local blocked, largest = ARGV[1] == 'blocked', channel.state.largest
if blocked then length, largest = channel.state.blocked, channel.state.largest_blocked end
local key = channel[ARGV[1]]
if ARGV[1] == 'back' then length = redis.call('LLEN', key) end
if stop < 0 or stop > length then stop = length end
local count = math.min(stop, channels.BATCH, math.max(1, math.floor(ARGV[3] / math.max(1, largest))))
local reply = {stop - count}
if count == 0 then return reply end
local page, fields
if blocked then page, fields = require('blocked').page(channel, stop - count, count, math.huge) end
page = page or redis.call(ranked and 'ZRANGE' or 'LRANGE', key, stop - count, stop - 1)
for i, item in ipairs(page) do
  if wanted[string.sub(item, skip + ID_START, skip + ID_START + ID_BYTES - 1)] then
    reply[#reply + 1] = {stop - count + i - 1, fields and fields[i] or string.sub(item, 1, skip), string.sub(item, skip + 1)}
  end
end
return reply
