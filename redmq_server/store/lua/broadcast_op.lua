-- Publishing broadcasts. They store nothing but their senders' idempotency records.
--
-- Gives  one function, of a `BroadcastOp` and the commit, that returns the result as JSON

local idempotency = require('idempotency')

local function publish(records, append, commit)
  local highest, record = idempotency.read_sender(records, append)
  local picks = append.picks and cjson.decode(append.picks)
  local elements, first = ARGV, append.first
  if commit.restamp then elements, first = require('element').restamped(elements, first, append.count), 1 end
  for i = 1, append.count do
    if append.base + (picks and picks[i] or i - 1) > highest then
      redis.call('PUBLISH', append.broadcasts[i], elements[first + i - 1])
    end
  end
  if record and append.last > highest then idempotency.write_sender(record, append, append.last) end
end

return function(op, commit)
  local records = idempotency.load(KEYS[op.key], op, commit)
  if records.commit and records.commit >= commit.number then return {records.result} end
  for _, append in ipairs(not commit.stale and op.appends or {}) do publish(records, append, commit) end
  local result = cjson.encode({stale = commit.stale})
  idempotency.save(records, commit, result)
  return {result}
end
