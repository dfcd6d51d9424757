-- The fixed-width fields at the start of an element. store/elements.py writes the same layout.

local NUMBER, STORED, EXPIRES, FAILURES, REDELIVERED, PRIORITY, SIZE = 15, 22, 31, 40, 44, 46, 48
local FALSE, TRUE, UINT8, UINT32 = 0xc2, 0xc3, 0xcc, 0xce
local byte, sub, floor, min, max = string.byte, string.sub, math.floor, math.min, math.max

local function read_number(element, at, width)
  local value = 0
  for i = at, at + width - 1 do
    value = value * 256 + byte(element, i)
  end
  return value
end

local function number_bytes(value, width)
  local bytes = {}
  for i = width, 1, -1 do
    bytes[i] = value % 256
    value = floor(value / 256)
  end
  return string.char(unpack(bytes))
end

local function stored_at(element) return read_number(element, STORED, 8) end
local function expires_at(element) return read_number(element, EXPIRES, 8) end
local function failures(element) return read_number(element, FAILURES, 4) end
local function is_redelivered(element) return byte(element, REDELIVERED) == TRUE end

local function body_size(element)
  local a, b, c, d = byte(element, SIZE, SIZE + 3)
  return ((a * 256 + b) * 256 + c) * 256 + d
end

-- Whatever else someone has pushed onto a channel's list becomes the body of a message, so it jams nothing.
local function as_element(item)
  -- No text has these three type bytes so close together.
  local flag, narrow, _, wide = byte(item, REDELIVERED, SIZE - 1)
  if #item >= SIZE + 3 and wide == UINT32 and narrow == UINT8 and (flag == FALSE or flag == TRUE) then return item end
  local zero = '\207' .. number_bytes(0, 8)
  return '\153\1\196\16' .. number_bytes(0, 16) .. zero .. zero .. '\206' .. number_bytes(0, 4) .. '\194\204\0\206'
    .. number_bytes(#item, 4) .. '\131\168exchange\160\163key\160\164body\198' .. number_bytes(#item, 4) .. item
end

local function with_time(element, at, time)
  return sub(element, 1, at - 1) .. number_bytes(time, 8) .. sub(element, at + 8)
end

-- The element as it comes back from a reader.
local function returned(element, failed)
  local count = failures(element) + (failed and 1 or 0)
  return sub(element, 1, FAILURES - 1) .. number_bytes(count, 4) .. '\195' .. sub(element, REDELIVERED + 1)
end

local function sent_before(a, b)
  local gap = stored_at(a) - stored_at(b)
  return gap < 0 or (gap == 0 and read_number(a, NUMBER, 6) < read_number(b, NUMBER, 6))
end
