-- Idempotency records, which make a repeat change nothing. They are fields of a queue's state hash.
--
--   node:<id>     <expiry> <commit> <result>    the last commit of that broker here, and what it answered
--   sender:<id>   <expiry> <highest> <runs>     which of that sender's unanswered numbers are stored here
--
-- A run is "<base> <last> <picks>;": the numbers base + each pick, or all from base to last with no picks.
--
-- Gives  read_commit, write_commit, read_sender, write_sender, stored_numbers, add_run

local clock = require('clock')

local idempotency = {}

local call = redis.call
local DAY_MS = 86400000
-- A client gives up on a send within minutes, but an outbox waits for however long every broker is down.
local CLIENT_MS, OUTBOX_MS = 600000, 30 * DAY_MS

local function read(hash, field)
  local record = call('HGET', hash, field)
  if not record then return nil end
  local number, rest = string.match(record, '^%d+ (%d+) (.*)$')
  return tonumber(number), rest
end

local function write(hash, field, lifetime, number, rest, commit)
  local added = call('HSET', hash, field, (clock.now + lifetime) .. ' ' .. number .. ' ' .. rest) == 1
  -- Records have no Redis TTL, which eviction would prey on. Each new one clears out a few old ones instead,
  -- unless a step of the clock may have made them look old.
  if not added or commit.clock_stepped then return end
  local sample = call('HRANDFIELD', hash, 4, 'WITHVALUES')
  for i = 1, #sample, 2 do
    local expiry = string.match(sample[i + 1], '^%d+')
    if expiry and tonumber(expiry) < clock.now then call('HDEL', hash, sample[i]) end
  end
end

function idempotency.read_commit(hash, commit)
  return read(hash, 'node:' .. commit.node)
end

function idempotency.write_commit(hash, commit, result)
  write(hash, 'node:' .. commit.node, DAY_MS, commit.number, result, commit)
end

-- The highest number that is settled here for the sender of `append`, and its runs.
function idempotency.read_sender(hash, append)
  if not append.sender then return -1, '' end
  local highest, runs = read(hash, 'sender:' .. append.sender)
  return highest or -1, runs or ''
end

function idempotency.write_sender(hash, append, highest, runs, commit)
  write(hash, 'sender:' .. append.sender, append.dead_letters and OUTBOX_MS or CLIENT_MS, highest, runs, commit)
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
  while at <= #runs and tonumber(string.match(runs, '^%d+ (%d+)', at)) < append.answered do
    at = string.find(runs, ';', at, true) + 1
  end
  return string.sub(runs, at) .. append.base .. ' ' .. last .. ' ' .. picks .. ';'
end

return idempotency
