-- One commit on one slot: an op for each queue. store/ops.py describes the ops, and store/results.py their results.
--
-- KEYS    each op's keys and held lists; last, the topology version if the commit checks it
-- ARGV    the commit as JSON, then the elements that were not pushed ahead of it
-- Result  1 if the topology had moved on, then for each op: its result as JSON, then what each reader took
--
-- It is safe to repeat: an op that was applied only answers again.

local channels, clock = require('channel'), require('clock')

-- Each kind of op is one function, of the op and the commit.
local function apply(op, commit)
  if op.kind == 'channel' then return require('channel_op')(op, commit) end
  if op.kind == 'broadcast' then return require('broadcast_op')(op, commit) end
  if op.kind == 'stream' then return require('stream_op')(op, commit) end
  return require('closing').wipe(op)
end

local commit = cjson.decode(ARGV[1])
commit.stale = commit.version and redis.call('GET', KEYS[#KEYS]) ~= commit.version or nil
-- What all the ops together may do. Those that find a budget spent ask for another commit.
commit.reply_budget = 2 ^ 24
commit.returns_left, commit.return_bytes_left = 2 * channels.BATCH, channels.BATCH_BYTES
commit.timers_left, commit.timer_bytes_left = 5 * channels.BATCH, 2 * channels.BATCH_BYTES
-- The clock has stepped, or the commit was held up, since the broker stamped the elements.
if math.abs(commit.time - clock.now) > clock.SLACK then
  commit.restamp, commit.clock_stepped, commit.available_for = true, true, 0
end

-- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
-- This one also tells undo_pushes.lua that the script has run.
if commit.ops[1] then redis.call('HDEL', KEYS[commit.ops[1].kind == 'broadcast' and 1 or 2], '') end
local replies = {commit.stale and 1 or 0}
for i, op in ipairs(commit.ops) do
  local ok, reply = pcall(apply, op, commit)
  -- One damaged channel must not fail the others, which Redis would not roll back.
  replies[i + 1] = ok and reply or {cjson.encode({error = type(reply) == 'table' and reply.err or tostring(reply)})}
end
return replies
