-- One commit on one slot: an op for each queue. store/ops.py describes the ops, and store/results.py their results.
--
-- KEYS    each op's keys and held lists; last, the topology version if the commit checks it
-- ARGV    the commit as JSON, then the blocks of elements
-- Result  1 if the topology had moved on, then for each op: its result as JSON, then what each reader took
--
-- It is safe to repeat: an op that was applied only answers again.

local channels, clock, element = require('channel'), require('clock'), require('element')

-- Each kind of op is one function, of the op and the commit.
local KINDS = {channel = require('channel_op'), broadcast = require('broadcast_op'), wipe = require('closing').wipe}

local commit = cjson.decode(ARGV[1])
commit.stale = commit.version and redis.call('GET', KEYS[#KEYS]) ~= commit.version or nil
-- What all the ops together may do. Those that find a budget spent ask for another commit.
commit.reply_budget = 2 ^ 24
commit.returns_left, commit.return_bytes_left = 2 * channels.BATCH, channels.BATCH_BYTES
commit.timers_left, commit.timer_bytes_left = 5 * channels.BATCH, 2 * channels.BATCH_BYTES

commit.elements = ARGV
-- The clock has stepped, or the commit was held up, since the broker stamped the elements.
if math.abs(commit.time - clock.now) > clock.SLACK then
  commit.elements, commit.clock_stepped, commit.available_for = {}, true, 0
  for i = 2, #ARGV do commit.elements[i] = element.with_stored(ARGV[i], clock.now) end
end

-- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
if commit.ops[1] then redis.call('HDEL', KEYS[commit.ops[1].kind == 'broadcast' and 1 or 2], '') end
local replies = {commit.stale and 1 or 0}
for i, op in ipairs(commit.ops) do
  local ok, reply = pcall(KINDS[op.kind], op, commit)
  -- One damaged channel must not fail the others, which Redis would not roll back.
  replies[i + 1] = ok and reply or {cjson.encode({error = type(reply) == 'table' and reply.err or tostring(reply)})}
end
return replies
