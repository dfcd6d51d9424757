-- Readers that outlast their broker. One that stops gracefully leaves them here with all that they hold, their groups
-- and their turn as the single active reader, until their client resumes them through any broker.
--
-- `state.suspended` has each one's owner and the time. Its broker's mirror of it is a field of the state hash.
--
-- Gives  suspend, resume, may_evict, check

local clock = require('clock')

local suspension = {}

local call = redis.call
-- How long a client has to come back, while there is a broker to come back to.
local GRACE_MS = 30000

local function find(channel, id)
  return channel.state.suspended ~= 0 and channel.state.suspended[id]
end

local function forget(channel, id)
  local suspended = channel.state.suspended
  suspended[id] = nil
  if not next(suspended) then channel.state.suspended = nil end
  call('HDEL', channel.hash, 'suspended:' .. id)
end

local function ends_at(entry, commit)
  entry.since = math.min(entry.since, clock.now)
  return math.max(entry.since, clock.now - commit.available_for) + GRACE_MS
end

function suspension.suspend(channel, reader)
  local state = channel.state
  state.suspended = rawget(state, 'suspended') or {}
  state.suspended[reader.id] = {owner = reader.owner, since = clock.now}
  call('HSET', channel.hash, 'suspended:' .. reader.id, reader.suspend)
  reader.changed, reader.result.status = true, 'suspended'
end

-- Pass all that a suspended reader has to its heir, a reader earlier in this op that holds nothing.
function suspension.resume(channel, old)
  local state, entry, heir = channel.state, find(channel, old.id), nil
  for _, reader in ipairs(channel.present) do
    if reader.id == old.heir then heir = reader end
  end
  if not (heir and entry and entry.owner == old.owner) then return end
  for place = 1, #old.lists do
    local digit = tonumber(string.sub(old.lists, place, place))
    if call('EXISTS', KEYS[old.key + digit]) == 1 then call('RENAME', KEYS[old.key + digit], KEYS[heir.key + digit]) end
  end
  heir.lists, heir.mask, heir.changed = old.lists, old.mask, true
  heir.result.resumed = call('HGET', channel.hash, 'suspended:' .. old.id)
  if old.consumer then state.consumers = state.consumers - 1 end
  if state.active == old.id then state.active = heir.consumer and heir.id or nil end
  if state.exclusive == old.id then state.exclusive = nil end
  call('HDEL', channel.readers, old.id)
  forget(channel, old.id)
end

function suspension.may_evict(channel, reader, commit)
  local entry = find(channel, reader.id)
  if entry and ends_at(entry, commit) > clock.now then return false end
  if entry then forget(channel, reader.id) end
  return true
end

-- Report those whose clients have not come back, and return when the next one's time is up.
function suspension.check(channel, commit)
  local result, due = channel.result, nil
  for id, entry in pairs(channel.state.suspended) do
    local ends = ends_at(entry, commit)
    if ends > clock.now then
      due = math.min(due or ends, ends)
    else
      result.abandoned = result.abandoned or {}
      table.insert(result.abandoned, id)
    end
  end
  return due
end

return suspension
