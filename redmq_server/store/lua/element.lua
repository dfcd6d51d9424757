-- The fixed-width fields at the start of an element. model/elements.py writes the same layout.
--
-- Gives  functions that read those fields, or return a copy with one changed

local element = {}

local NUMBER, STORED, EXPIRES, FAILURES, REDELIVERED, PRIORITY, SIZE = 15, 22, 31, 40, 44, 46, 48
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

local function with_time(item, at, time)
  return sub(item, 1, at - 1) .. number_bytes(time, 8) .. sub(item, at + 8)
end

function element.stored_at(item) return read_number(item, STORED, 8) end
function element.expires_at(item) return read_number(item, EXPIRES, 8) end
function element.failures(item) return read_number(item, FAILURES, 4) end
function element.priority(item) return byte(item, PRIORITY) end
function element.is_redelivered(item) return byte(item, REDELIVERED) == TRUE end
function element.with_stored(item, time) return with_time(item, STORED, time) end
function element.with_expiry(item, time) return with_time(item, EXPIRES, time) end

-- The size of the body, or nil if the item is not an element. It runs for every message, so it takes one look.
function element.body_size(item)
  -- No text has these three type bytes so close together.
  local flag, narrow, _, wide, a, b, c, d = byte(item, REDELIVERED, SIZE + 3)
  if d and wide == UINT32 and narrow == UINT8 and (flag == FALSE or flag == TRUE) then
    return ((a * 256 + b) * 256 + c) * 256 + d
  end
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
  local gap = read_number(a, STORED, 8) - read_number(b, STORED, 8)
  return gap < 0 or (gap == 0 and read_number(a, NUMBER, 6) < read_number(b, NUMBER, 6))
end

return element
