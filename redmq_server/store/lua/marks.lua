-- Marks against repeats. They are fields of the channel's state hash, each starting with its time of expiry.
--
--   node:<id>     <expiry> <commit> <result>    the last commit of that broker here, and what it answered
--   sender:<id>   <expiry> <highest> <runs>     which of that sender's unanswered numbers are stored here
--
-- A run is "<base> <last> <picks>;": the numbers base + each pick, or all from base to last with no picks.

local SENDER_MARK_MS, NODE_MARK_MS = 600000, 86400000

local function read_mark(channel, field)
  local mark = call('HGET', channel.marks, field)
  if not mark then return nil end
  local number, rest = string.match(mark, '^%d+ (%d+) (.*)$')
  return tonumber(number), rest
end

local function write_mark(channel, field, lifetime, number, rest)
  if call('HSET', channel.marks, field, (now + lifetime) .. ' ' .. number .. ' ' .. rest) == 0 then return end
  -- Marks have no Redis TTL, which eviction would prey on. Each new one clears out a few old ones instead.
  local sample = call('HRANDFIELD', channel.marks, 4, 'WITHVALUES')
  for i = 1, #sample, 2 do
    local expiry = string.match(sample[i + 1], '^%d+')
    if expiry and tonumber(expiry) < now then call('HDEL', channel.marks, sample[i]) end
  end
end

local function stored_numbers(runs)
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

-- Forget the runs whose outcomes the sender has seen.
local function unanswered_runs(runs, answered)
  local at = 1
  while at <= #runs and tonumber(string.match(runs, '^%d+ (%d+)', at)) < answered do
    at = string.find(runs, ';', at, true) + 1
  end
  return sub(runs, at)
end
