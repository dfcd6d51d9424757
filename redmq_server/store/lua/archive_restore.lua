-- Swap a segment back for its messages, if one is given, and say which should follow. It is safe to repeat.
--
-- KEYS    the channel's keys
-- ARGV    `Restore` of store/archive/moves.py as JSON; then the messages, unless they were `pushed` onto the list
--         ahead of this script, in one MULTI. Those are taken off again unless they come next.
-- Result  a list of one: `Supply` as JSON

local call = redis.call
local request = cjson.decode(ARGV[1])
local pushed = request.pushed or 0

local archived, channels, clock = require('archived'), require('channel'), require('clock')
local element, gap, ready = require('element'), require('gap'), require('ready')

-- For so long, other brokers leave the next segment to the one that is fetching it.
local TURN_MS = 1000

local channel = channels.open(1)
local state = channel.state
channel.length = channel.length - pushed

local function restore_plain(entry)
  local archive = state.archive
  channels.push_all(channel.list, ARGV, 2, #ARGV)
  channel.length, state.behind, state.away = channel.length + entry.count, state.behind - entry.count, state.away - entry.count
  archive.edits = archive.edits + 1
end

local function remove_stub(entry)
  call('ZREMRANGEBYLEX', channel.ranked, '[' .. entry.key, '(' .. entry.key .. '\255')
  call('ZREM', channel.arrived, entry.key)
  call('ZREM', channel.expiry, entry.key)
  state.ranked, state.away = state.ranked - 1, state.away - entry.count + 1
  if state.archive.overdue == entry.key then state.archive.overdue = nil end
end

local function restore_ranked(entry)
  local members, serials, expiries = {}, {}, {}
  for i = 2, #ARGV do
    local ref = string.sub(ARGV[i], 1, ready.REF)
    local expires = element.expires_at(string.sub(ARGV[i], ready.REF + 1, ready.REF + 51))
    members[2 * i - 3], members[2 * i - 2] = '0', ARGV[i]
    serials[2 * i - 3], serials[2 * i - 2] = ready.serial(ref), ref
    if expires > 0 then expiries[#expiries + 1], expiries[#expiries + 2] = expires, ref end
  end
  remove_stub(entry)
  call('ZADD', channel.ranked, unpack(members))
  call('ZADD', channel.arrived, unpack(serials))
  if #expiries > 0 then call('ZADD', channel.expiry, unpack(expiries)) end
  state.ranked = state.ranked + entry.count
end

local function give_up(entry, is_plain)
  if is_plain then
    state.behind, state.away = state.behind - entry.count, state.away - entry.count
  else
    remove_stub(entry)
  end
  state.bytes, state.dropped = math.max(0, state.bytes - entry.bytes), state.dropped + entry.count
end

-- Returns whether it did.
local function restore()
  local is_plain = string.sub(request.key, 1, 1) == '-'
  local from = is_plain and not request.give_up and '-' or request.key
  local entry = archived.entries(channel, '[' .. from, '+', 1)[1]
  -- The count tells whether a message has been picked out since the broker looked.
  if not entry or entry.name ~= request.name or entry.count ~= request.count then return false end
  if request.give_up then give_up(entry, is_plain) elseif is_plain then restore_plain(entry) else restore_ranked(entry) end
  archived.remove(channel, entry, true)
  archived.save(channel)
  return true
end

-- Past maxmemory, Redis lets a script go on only if its first write is one that cannot grow memory.
call('HDEL', channel.hash, '')
local supply = {}
supply.restored = request.key and restore() or nil
if pushed > 0 and not supply.restored then call('LTRIM', channel.list, 0, -pushed - 1) end

-- A plain Redis client makes no commits, so nothing else would give it the back.
if state.split ~= 0 and channel.length == 0 and state.archive.plain == 0 then
  gap.rejoin(channel)
  call('HSET', channel.hash, 'state', channels.encode_state(channel))
  supply.rejoined = true
end

local archive = state.archive ~= 0 and state.archive
local wanted = archive and gap.wants_segment(channel, request.sparing)
-- What readers hold, retry or reject stays in Redis. While room is short, no more comes back until they let some go.
if wanted and request.ahead > 0 then
  local kept = state.held + state.delayed + require('outbox').length(channel)
  archive.kept = request.sparing and math.min(archive.kept or kept, kept) or nil
  if kept - (archive.kept or kept) > (archive.next_lead or archive.next_ref_lead) / 3 then wanted, supply.no_room = nil, true end
end
supply.split, supply.archived = state.split ~= 0 or nil, archive and true or nil
if wanted and request.ahead > 0 then
  local turn = archive.turn or 0
  if archive.fetcher ~= request.node and turn > clock.now and turn <= clock.now + TURN_MS then
    supply.busy = true
  else
    supply.next = archived.entries(channel, '[' .. wanted, wanted == '-' and '(.' or '+', request.ahead)
    for _, entry in ipairs(supply.next) do entry.member = nil end
    archive.fetcher, archive.turn = request.node, clock.now + TURN_MS
    archived.save(channel)
  end
elseif archive and archive.fetcher == request.node then
  archive.fetcher, archive.turn = nil, nil
  archived.save(channel)
end
return {cjson.encode(supply)}
