-- A reader's held messages: one sequence, kept in up to eight lists.
--
-- Redis can make a list out of the front of another with no body passing through Lua or the append-only file, but it
-- cannot add to a list in that way. So a large take starts a spare list, and a small one goes on the end of the last.
--
-- Needs  `reader.lists`: the digits of the lists in use, in order; and list 0, 1 and so on from KEYS[reader.key] on
-- Gives  last_key, length, get, remove, pop, start

local held = {}

local call, byte, sub = redis.call, string.byte, string.sub

-- The key of the list in this place, counting from 1.
local function key_at(reader, place)
  return KEYS[reader.key + byte(reader.lists, place) - 48]
end

-- The key and the index there of the message at a position in the whole. Lengths are as they were when first asked.
local function locate(reader, at)
  reader.lengths = reader.lengths or {}
  for place = 1, #reader.lists - 1 do
    local key = key_at(reader, place)
    reader.lengths[key] = reader.lengths[key] or call('LLEN', key)
    if at < reader.lengths[key] then return key, at end
    at = at - reader.lengths[key]
  end
  return key_at(reader, #reader.lists), at
end

local function forget_empty_lists(reader)
  if reader.lists == '0' then return end
  local kept = ''
  for place = 1, #reader.lists do
    if call('EXISTS', key_at(reader, place)) == 1 then kept = kept .. sub(reader.lists, place, place) end
  end
  reader.lists, reader.lengths = kept == '' and '0' or kept, nil
end

function held.last_key(reader)
  return key_at(reader, #reader.lists)
end

function held.length(reader)
  local length = 0
  for place = 1, #reader.lists do length = length + call('LLEN', key_at(reader, place)) end
  return length
end

function held.get(reader, at)
  return call('LINDEX', locate(reader, at))
end

-- Remove the first `trim` messages, and those at `holes`, which are blanked and then go in one pass.
function held.remove(reader, trim, holes)
  local blanks = {}
  for _, at in ipairs(holes or blanks) do
    local key, index = locate(reader, at)
    call('LSET', key, index, '')
    blanks[key] = (blanks[key] or 0) + 1
  end
  if trim then
    local last, index = locate(reader, trim)
    for place = 1, #reader.lists do
      if key_at(reader, place) == last then break end
      call('DEL', key_at(reader, place))
    end
    if index > 0 then call('LTRIM', last, index, -1) end
  end
  for key, count in pairs(blanks) do call('LREM', key, count, '') end
  forget_empty_lists(reader)
end

-- Remove the last message.
function held.pop(reader)
  local item = call('RPOP', held.last_key(reader))
  while not item and #reader.lists > 1 do
    reader.lists = sub(reader.lists, 1, -2)
    item = call('RPOP', held.last_key(reader))
  end
  return item
end

-- Add the spare list that the broker chose. Returns its key, for the caller to fill.
function held.start(reader)
  local in_use = call('EXISTS', held.last_key(reader)) == 1 or #reader.lists > 1
  reader.lists = (in_use and reader.lists or '') .. reader.spare
  return held.last_key(reader)
end

return held
