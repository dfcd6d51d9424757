-- Record how far the numbers of an archive's segments have come, and notice if Redis has forgotten some.
--
-- KEYS    the control record
-- ARGV    the archive's name; the highest number that Redis is known to have recorded; the number of a segment that is
--         about to be written, or 0; how many numbers to pass over, and for how many milliseconds to keep their files
-- Result  the highest number recorded, and the number up to which files are kept. Nothing, if the archive is another.

local key, call, now = KEYS[1], redis.call, require('clock').now
local field, known, number = 'written:' .. ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

local function set(name, ...)
  -- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
  call('HDEL', key, '')
  call('HSET', key, name, string.format(...))
end

local archive, recorded, kept = unpack(call('HMGET', key, 'archive', field, 'kept'))
if archive ~= ARGV[1] then return {} end
-- The archive of a restored backup has a new name, and no file in it is anybody else's.
local written = tonumber(recorded or known)
local up_to, ends = string.match(kept or '', '^(%d+) (%d+)$')
if written < known then
  written = known + ARGV[4]
  up_to, ends = written, now + ARGV[5]
  set('kept', '%.0f %.0f', up_to, ends)
end
written = math.max(written, number)
if not recorded or written > tonumber(recorded) then set(field, '%.0f', written) end
return {written, ends and tonumber(ends) > now and tonumber(up_to) or 0}
