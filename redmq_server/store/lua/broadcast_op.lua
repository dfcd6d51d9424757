-- Publishing broadcasts. They store nothing but their senders' idempotency records.
--
-- Gives  one function, of a `BroadcastOp` and the commit, that returns the result as JSON

local idempotency, unpack_block = require('idempotency'), require('blocks')

local function publish(hash, append, commit)
  local highest = idempotency.read_sender(hash, append)
  local elements, picks = unpack_block(append, commit)
  for i, item in ipairs(elements) do
    if append.base + picks[i] > highest then redis.call('PUBLISH', append.broadcasts[i], item) end
  end
  if append.sender and append.last > highest then idempotency.write_sender(hash, append, append.last, '', commit) end
end

return function(op, commit)
  local hash = KEYS[op.key]
  local applied, saved = idempotency.read_commit(hash, commit)
  if applied and applied >= commit.number then return {saved} end
  for _, append in ipairs(not commit.stale and op.appends or {}) do publish(hash, append, commit) end
  local result = cjson.encode({stale = commit.stale})
  idempotency.write_commit(hash, commit, result)
  return {result}
end
