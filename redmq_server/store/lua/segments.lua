-- Which of the archive's files a queue needs. Its `segments` key scores each name by the file's size.
--
-- A name is claimed before its file is written, and scored by minus the time until it is adopted. A name is never
-- used twice, and only a claim that stands can be adopted. So a file whose name is not there will never be needed,
-- and anyone may delete it, however long its writer has been frozen.
--
-- Gives  claim, adopt, has, free, claims, cancel_claims

local segments = {}

local call = redis.call

function segments.claim(key, name)
  call('ZADD', key, 'NX', -require('clock').now, name)
end

-- Returns whether the claim stood.
function segments.adopt(key, name, size)
  if tonumber(call('ZSCORE', key, name) or 0) >= 0 then return false end
  call('ZADD', key, size, name)
  return true
end

function segments.has(key, name)
  return tonumber(call('ZSCORE', key, name) or 0) > 0
end

function segments.free(key, name)
  call('ZREM', key, name)
end

-- The names that were claimed between two times, of which `from` must be above 0.
function segments.claims(key, from, to)
  return call('ZRANGEBYSCORE', key, -to, -from)
end

function segments.cancel_claims(key)
  call('ZREMRANGEBYSCORE', key, '-inf', 0)
end

return segments
