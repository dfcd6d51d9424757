-- The index of a channel's segments.
--
-- A channel whose plain messages are `split` has them in three parts: the list, then segments, then the list `back`,
-- where new ones go. `state.behind` counts the last two. A run of ranked messages of one band is archived where it
-- stands, and leaves a stub in `ranked`, `arrived` and `expiry` under the reference of its first.
--
-- Each member of `archived` is a key and then JSON. The key is a stub's reference, or for plain messages a '-' and a
-- number. `state.archive` has the totals, and as much of the first entries as a commit needs:
--
--   count, bytes, plain          messages in segments, their bodies' bytes, and how many of them are plain
--   first, last                  the numbers of the plain segments
--   next_lead, next_time         of the first plain segment, which is wanted once fewer than `lead` messages are ahead
--   next_ref, next_ref_lead      of the first ranked one
--   overdue                      the stub at which expiry or a limit has stopped
--   fetcher, turn                the broker that is bringing the next one back, and until when it is left to
--   kept                         while room is short, the least that readers have held, delayed or rejected
--   cut, moved, edits            counters by which a move sees that its messages are still where it read them
--
-- Gives  open, entries, plain_key, add, remove, save

local channels, segments = require('channel'), require('segments')

local archived = {PLAIN = {'[-', '(.'}, RANKED = {'[0', '+'}}

local call = redis.call

-- The channel's `state.archive`, which is made if need be.
function archived.open(channel)
  local state = channel.state
  if state.archive == 0 then
    state.archive = {count = 0, bytes = 0, plain = 0, first = 1, last = 0, cut = 0, moved = 0, edits = 0}
  end
  return state.archive
end

-- Up to `limit` entries between two bounds of ZRANGEBYLEX, each with its `key` and its whole `member`.
function archived.entries(channel, from, to, limit)
  local entries = {}
  for i, member in ipairs(call('ZRANGEBYLEX', channel.archived, from, to, 'LIMIT', 0, limit)) do
    local brace = string.find(member, '{', 1, true)
    entries[i] = cjson.decode(string.sub(member, brace))
    entries[i].key, entries[i].member = string.sub(member, 1, brace - 1), member
  end
  return entries
end

function archived.plain_key(number)
  return string.format('-%016.0f', 1e15 + number)
end

local function count_in(channel, key, entry, sign)
  local archive = channel.state.archive
  archive.count, archive.bytes = archive.count + sign * entry.count, archive.bytes + sign * entry.bytes
  if string.sub(key, 1, 1) == '-' then archive.plain = archive.plain + sign * entry.count end
end

function archived.add(channel, key, entry)
  local fields = {}
  for _, name in ipairs({'name', 'count', 'bytes', 'time', 'lead', 'holes'}) do fields[name] = entry[name] end
  call('ZADD', channel.archived, 0, key .. cjson.encode(fields))
  count_in(channel, key, entry, 1)
end

-- With `free`, its file is no longer needed either.
function archived.remove(channel, entry, free)
  call('ZREM', channel.archived, entry.member)
  count_in(channel, entry.key, entry, -1)
  if free then segments.free(channel.segments, entry.name) end
end

function archived.save(channel)
  local state, archive = channel.state, channel.state.archive
  local plain = archived.entries(channel, archived.PLAIN[1], archived.PLAIN[2], 1)[1] or {}
  local ranked = archived.entries(channel, archived.RANKED[1], archived.RANKED[2], 1)[1] or {}
  archive.next_lead, archive.next_time = plain.lead, plain.time
  archive.next_ref, archive.next_ref_lead = ranked.key, ranked.lead
  if archive.count == 0 and state.split == 0 then state.archive = nil end
  call('HSET', channel.hash, 'state', channels.encode_state(channel))
end

return archived
