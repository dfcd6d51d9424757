-- What a commit does about the part of a channel that is in the archive. archived.lua describes that part.
--
-- Gives  rejoin, find_first, wait_for, expire_next, wants_segment, report

local channels, clock, element = require('channel'), require('clock'), require('element')

local gap = {}

local call = redis.call

-- Once the list is empty and no segment comes before the back, the back becomes the list.
function gap.rejoin(channel)
  local state, archive = channel.state, channel.state.archive
  if state.split == 0 or channel.length > 0 or archive.plain > 0 or channel.lacks_keys then return end
  if state.behind > 0 then call('RENAME', channel.back, channel.list) end
  require('segments').cancel_claims(channel.segments)
  channel.length, state.away, state.behind, state.split = state.behind, state.away - state.behind, nil, nil
  if archive.count == 0 then state.archive = nil end
end

-- When the first plain message behind the list was stored.
function gap.find_first(channel)
  local archive = channel.state.archive
  if archive.plain > 0 then return archive.next_time end
  return element.stored_at(element.of(call('LINDEX', channel.back, 0) or channel.late[1]))
end

-- A message that should leave now is not at hand. `ref` is that of its stub, if it has one.
function gap.wait_for(channel, ref)
  local archive = channel.state.archive
  channel.overdue, channel.expiry_rests, archive.overdue = true, true, ref or archive.overdue
end

-- While expiry waits for the archive, this keeps a reader from a message that has expired out of turn.
-- Returns whether the next one had: `member`, or with none the list's first.
function gap.expire_next(channel, member)
  local ready, ttl = require('ready'), channel.options.ttl
  local item = member and string.sub(member, ready.REF + 1) or call('LINDEX', channel.list, 0)
  if not item then return false end
  item = element.of(item)
  local expires = element.expires_at(item)
  if (expires == 0 or expires > clock.now) and not (ttl and element.stored_at(item) + ttl <= clock.now) then return false end
  require('outbox').add(channel, ready.remove(channel, item, member), 'expired')
  return true
end

-- The start of the index entry of the segment that should return next, or nil.
-- With `sparing`, only one that readers have reached.
function gap.wants_segment(channel, sparing)
  local archive = channel.state.archive
  local ref = archive.next_ref
  local ahead = ref and call('ZLEXCOUNT', channel.ranked, '-', '(' .. ref)
  if ahead == 0 and require('ready').plain_ahead(channel, ref) == 0 then return ref end
  if archive.plain > 0 and channel.length < (sparing and 1 or archive.next_lead) then return '-' end
  if sparing or not ref then return nil end
  return ahead < archive.next_ref_lead and ref or archive.overdue
end

function gap.report(channel)
  local state, result = channel.state, channel.result
  if state.split ~= 0 and channel.length == 0 and state.archive.plain == 0 then
    result.again, result.stalled = true, nil
  end
  result.split, result.wants_segment = state.split ~= 0 or nil, gap.wants_segment(channel) and true or nil
  result.stalled = channels.ready(channel) > 0 and result.stalled or nil
end

return gap
