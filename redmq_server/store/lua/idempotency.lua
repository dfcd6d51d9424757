-- Idempotency records, which make a repeat change nothing. They are fields of a queue's state hash.
--
--   node:<id>     <expiry> <commit> <result>    the last commit of that broker here, and what it answered
--   sender:<id>   <expiry> <highest> <runs>     which of that sender's unanswered numbers are stored here
--
-- A run is "<base> <last> <picks>;": the numbers base + each pick, or all from base to last with no picks.
-- An op reads all the fields that it needs in one command, and writes them in another, however many senders it has.
-- One sender may have thousands of appends in an op, so its record is parsed once and put together once.
--
-- Gives  load, read_sender, write_sender, save, stored_numbers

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
  for _, append in ipairs(op.appends or values) do
    local sender = append.sender
    if sender and values[sender] == nil then fields[#fields + 1], values[sender] = sender, false end
  end
  for first = 1, #fields, FIELDS_PER_CALL do
    local found = call('HMGET', hash, unpack(fields, first, math.min(#fields, first + FIELDS_PER_CALL - 1)))
    for i = 1, #found do values[fields[first + i - 1]] = found[i] end
  end
  local number, result = match(values[fields[2]] or '', '^%d+ (%d+) (.*)$')
  return {hash = hash, values = values, senders = {}, state = values.state, commit = tonumber(number), result = result}
end

-- The highest number that is settled here for the sender of `append`, and its record.
function idempotency.read_sender(records, append)
  local sender = append.sender
  if not sender then return -1 end
  local record = records.senders[sender]
  if not record then
    local highest, runs = match(records.values[sender] or '', '^%d+ (%d+) (.*)$')
    record = {runs or '', highest = tonumber(highest) or -1}
    records.senders[sender] = record
  end
  return record.highest, record
end

-- With `picks`, the append's numbers up to `highest` become a run.
function idempotency.write_sender(record, append, highest, picks)
  record.highest, record.append, record.stored = highest, append, nil
  if picks then record[#record + 1] = string.format('%d %d ', append.base, highest) .. picks .. ';' end
end

-- It leaves out the runs whose outcomes the sender has seen.
local function encode(record)
  local append, runs, at = record.append, table.concat(record), 1
  while at <= #runs and tonumber(match(runs, '^%d+ (%d+)', at)) < math.min(append.answered, record.highest) do
    at = string.find(runs, ';', at, true) + 1
  end
  local expiry = clock.now + ((append.dead_letters or append.gapless) and OUTBOX_MS or CLIENT_MS)
  return string.format('%d %d ', expiry, record.highest) .. string.sub(runs, at)
end

-- Write what has changed, with this commit's `result` and any new `state`.
function idempotency.save(records, commit, result, state)
  local hash, added = records.hash, 0
  local writes = {'node:' .. commit.node, string.format('%d %d ', clock.now + DAY_MS, commit.number) .. result}
  for sender, record in pairs(records.senders) do
    if record.append then writes[#writes + 1], writes[#writes + 2] = sender, encode(record) end
  end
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

function idempotency.stored_numbers(record)
  if record.stored then return record.stored end
  local stored = {}
  for base, last, picks in string.gmatch(table.concat(record), '(%d+) (%d+) ([^;]*);') do
    if picks == '' then
      for number = tonumber(base), tonumber(last) do stored[number] = true end
    else
      for _, pick in ipairs(cjson.decode(picks)) do stored[base + pick] = true end
    end
  end
  record.stored = stored
  return stored
end

return idempotency
