-- The fixed-width fields at the start of an element. model/elements.py writes the same layout.
--
-- Gives  functions that read those fields, or return a copy with one changed

local element = {HEAD = 51}

local NUMBER, STORED, EXPIRES, FAILURES, REDELIVERED, PRIORITY, SIZE = 15, 22, 31, 40, 44, 46, 48
-- A group is the first key of the content, with a length of one byte, for as long as the message is in its order.
local GROUP, GROUP_LENGTH, GROUP_KEY = 53, 60, '\165group\217'
local FALSE, TRUE, UINT8, UINT32 = 0xc2, 0xc3, 0xcc, 0xce
local byte, sub = string.byte, string.sub

local function read_number(item, at, width)
  local value = 0
  for i = at, at + width - 1 do
    value = value * 256 + byte(item, i)
  end
  return value
end

local function number_bytes(value, width)
  local bytes = {}
  for i = width, 1, -1 do
    bytes[i] = value % 256
    value = math.floor(value / 256)
  end
  return string.char(unpack(bytes))
end

-- No time needs the first two of its eight bytes.
local function read_time(item, at)
  local a, b, c, d, e, f = byte(item, at + 2, at + 7)
  return ((((a * 256 + b) * 256 + c) * 256 + d) * 256 + e) * 256 + f
end

local function with_time(item, at, time)
  return sub(item, 1, at - 1) .. number_bytes(time, 8) .. sub(item, at + 8)
end

function element.stored_at(item) return read_time(item, STORED) end
function element.expires_at(item) return read_time(item, EXPIRES) end
function element.failures(item) return read_number(item, FAILURES, 4) end
function element.priority(item) return byte(item, PRIORITY) end
function element.is_redelivered(item) return byte(item, REDELIVERED) == TRUE end
function element.with_stored(item, time) return with_time(item, STORED, time) end
function element.with_expiry(item, time) return with_time(item, EXPIRES, time) end

-- With an expiry of its own that is no later than a channel's `ttl` would give it where it waits now.
function element.within_ttl(item, ttl)
  local own, expires = element.expires_at(item), math.min(element.stored_at(item), require('clock').now) + ttl
  return element.with_expiry(item, own > 0 and math.min(own, expires) or expires)
end

function element.group(item)
  if sub(item, GROUP, GROUP_LENGTH - 1) == GROUP_KEY then
    return sub(item, GROUP_LENGTH + 1, GROUP_LENGTH + byte(item, GROUP_LENGTH))
  end
end

-- The same message with its group's length in two bytes, so that only `element.group` finds it changed.
function element.ungrouped(item)
  return element.group(item) and sub(item, 1, GROUP_LENGTH - 2) .. '\218\0' .. sub(item, GROUP_LENGTH) or item
end

-- The size of the body, or nil if the item is not an element. It runs for every message, so it takes one look.
function element.body_size(item)
  -- No text has these three type bytes so close together.
  local flag, narrow, _, wide, a, b, c, d = byte(item, REDELIVERED, SIZE + 3)
  if d and wide == UINT32 and narrow == UINT8 and (flag == FALSE or flag == TRUE) then
    return ((a * 256 + b) * 256 + c) * 256 + d
  end
end

-- The size of the body of an element that has no priority and no expiry, in one look. For any other, nil.
function element.plain_size(item)
  local a, b, c, d, e, f, _, _, _, _, _, _, _, priority, _, g, h, i, j = byte(item, EXPIRES + 2, SIZE + 3)
  return a + b + c + d + e + f + priority == 0 and ((g * 256 + h) * 256 + i) * 256 + j or nil
end

-- Whatever else someone has pushed onto a channel's list becomes the body of a message, so it jams nothing.
-- model/elements.py does the same for what is taken in bulk.
function element.of(item)
  if element.body_size(item) then return item end
  local zero = '\207' .. number_bytes(0, 8)
  return '\153\1\196\16' .. number_bytes(0, 16) .. zero .. zero .. '\206' .. number_bytes(0, 4) .. '\194\204\0\206'
    .. number_bytes(#item, 4) .. '\131\168exchange\160\163key\160\164body\198' .. number_bytes(#item, 4) .. item
end

-- The element as it comes back from a reader.
function element.returned(item, failed)
  local count = element.failures(item) + (failed and 1 or 0)
  return sub(item, 1, FAILURES - 1) .. number_bytes(count, 4) .. '\195' .. sub(item, REDELIVERED + 1)
end

-- Copies of `count` elements from `first` on, stamped with the time now.
function element.restamped(elements, first, count)
  local copies, now = {}, require('clock').now
  for i = 1, count do copies[i] = with_time(elements[first + i - 1], STORED, now) end
  return copies
end

function element.sent_before(a, b)
  local gap = read_time(a, STORED) - read_time(b, STORED)
  return gap < 0 or (gap == 0 and read_number(a, NUMBER, 6) < read_number(b, NUMBER, 6))
end

return element
