-- Idempotency records, which make a repeat change nothing. They are fields of a queue's state hash.
--
--   node:<id>     <expiry> <commit> <result>    the last commit of that broker here, and what it answered
--   sender:<id>   <expiry> <highest> <runs>     which of that sender's unanswered numbers are stored here
--
-- A run is "<base> <last> <picks>;": the numbers base + each pick, or all from base to last with no picks.
-- An op reads all the fields that it needs in one command, and writes them in another, however many senders it has.
--
-- Gives  load, read_sender, write_sender, save, stored_numbers, add_run

local clock = require('clock')

local idempotency = {}

local call, match = redis.call, string.match
local DAY_MS = 86400000
-- A client gives up on a send within minutes, but an outbox waits for however long every broker is down.
local CLIENT_MS, OUTBOX_MS = 600000, 30 * DAY_MS
-- Lua's unpack fails at 8,000 values.
local FIELDS_PER_CALL = 4000

-- Returns the records, with the hash's `state` field and the number and result of this broker's last commit here.
function idempotency.load(hash, op, commit)
  local fields, values = {'state', 'node:' .. commit.node}, {}
  for _, append in ipairs(op.appends or values) do fields[#fields + 1] = append.sender end
  for first = 1, #fields, FIELDS_PER_CALL do
    local found = call('HMGET', hash, unpack(fields, first, math.min(#fields, first + FIELDS_PER_CALL - 1)))
    for i = 1, #found do values[fields[first + i - 1]] = found[i] end
  end
  local number, result = match(values[fields[2]] or '', '^%d+ (%d+) (.*)$')
  return {hash = hash, values = values, writes = {}, state = values.state, commit = tonumber(number), result = result}
end

-- The highest number that is settled here for the sender of `append`, and its runs.
function idempotency.read_sender(records, append)
  local record = append.sender and records.values[append.sender]
  if not record then return -1, '' end
  local highest, runs = match(record, '^%d+ (%d+) (.*)$')
  return tonumber(highest), runs
end

function idempotency.write_sender(records, append, highest, runs)
  local writes, expiry = records.writes, clock.now + ((append.dead_letters or append.gapless) and OUTBOX_MS or CLIENT_MS)
  local record = string.format('%d %d ', expiry, highest) .. runs
  records.values[append.sender], writes[#writes + 1], writes[#writes + 2] = record, append.sender, record
end

-- Write what has changed, with this commit's `result` and any new `state`.
function idempotency.save(records, commit, result, state)
  local hash, writes, added = records.hash, records.writes, 0
  writes[#writes + 1], writes[#writes + 2] = 'node:' .. commit.node, string.format('%d %d ', clock.now + DAY_MS, commit.number) .. result
  if state then writes[#writes + 1], writes[#writes + 2] = 'state', state end
  for first = 1, #writes, FIELDS_PER_CALL do
    added = added + call('HSET', hash, unpack(writes, first, math.min(#writes, first + FIELDS_PER_CALL - 1)))
  end
  -- Records have no Redis TTL, which eviction would prey on. Each new one clears out a few old ones instead,
  -- unless a step of the clock may have made them look old.
  if added == 0 or commit.clock_stepped then return end
  local sample = call('HRANDFIELD', hash, 4 * added, 'WITHVALUES')
  for i = 1, #sample, 2 do
    local expiry = match(sample[i + 1], '^%d+')
    if expiry and tonumber(expiry) < clock.now then call('HDEL', hash, sample[i]) end
  end
end

function idempotency.stored_numbers(runs)
  local stored = {}
  for base, last, picks in string.gmatch(runs, '(%d+) (%d+) ([^;]*);') do
    if picks == '' then
      for number = tonumber(base), tonumber(last) do stored[number] = true end
    else
      for _, pick in ipairs(cjson.decode(picks)) do stored[base + pick] = true end
    end
  end
  return stored
end

-- The runs with one more, and without those whose outcomes the sender has seen.
function idempotency.add_run(runs, append, last, picks)
  local at = 1
  while at <= #runs and tonumber(match(runs, '^%d+ (%d+)', at)) < append.answered do
    at = string.find(runs, ';', at, true) + 1
  end
  return string.sub(runs, at) .. string.format('%d %d ', append.base, last) .. picks .. ';'
end

return idempotency
