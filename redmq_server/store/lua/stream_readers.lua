-- A stream's readers and cursors. Redis knows a reader's place only if it has a cursor.
--
-- A reader's field in `readers` is "<1 if it is a consumer> <its cursor, if any>". A cursor's field in `cursors` is
-- "<offset> <serial> <the reader that has it, if any>". Only that reader moves it, so one that was evicted, or that
-- outlived a lost write, changes nothing. The serial tells a cursor from an earlier one of the same name.
--
-- Gives  serve, delete_cursor

local readers = {}

local call = redis.call
local MAX_CURSORS = 10000

local function load_cursor(channel, name)
  local offset, serial, holder = string.match(call('HGET', channel.cursors, name) or '', '^(%d+) (%d+) (.*)$')
  return offset and {name = name, offset = tonumber(offset), serial = tonumber(serial), holder = holder}
end

local function save_cursor(channel, cursor)
  call('HSET', channel.cursors, cursor.name, string.format('%d %d ', cursor.offset, cursor.serial) .. cursor.holder)
end

-- Returns nil for an offset that the stream has not come to.
local function find_start(stream, reader)
  local start = reader.start
  if start == 'first' then return stream.first end
  if start == 'next' then return stream.next end
  if start == 'last' then return math.max(stream.first, stream.next - 1) end
  if reader.nearest then return math.max(stream.first, math.min(start, stream.next)) end
  return start <= stream.next and start or nil
end

local function claim(channel, reader, cursor)
  if cursor.holder ~= '' then return {} end
  cursor.holder = reader.id
  save_cursor(channel, cursor)
  return {position = cursor.offset, serial = cursor.serial}
end

local function join(channel, reader)
  local state = channel.state
  if state.closed ~= 0 then return {status = 'closed'} end
  local cursor = reader.cursor and load_cursor(channel, reader.cursor)
  local result = {position = find_start(channel.stream, reader)}
  if cursor then
    result = claim(channel, reader, cursor)
    result.resumed = true
  elseif not result.position then
    return {status = 'past_end'}
  elseif reader.cursor then
    if call('HLEN', channel.cursors) >= MAX_CURSORS then return {status = 'too_many'} end
    state.serial = state.serial + 1
    result = claim(channel, reader, {name = reader.cursor, offset = result.position, serial = state.serial, holder = ''})
  end
  state.consumers = state.consumers + 1
  call('HSET', channel.readers, reader.id, '1 ' .. (reader.cursor or ''))
  return result
end

function readers.serve(channel, reader)
  if reader.start then return join(channel, reader) end
  local consumer, name = string.match(call('HGET', channel.readers, reader.id) or '', '^(%d) (.*)$')
  if not consumer then return {status = 'lost'} end
  local cursor = name ~= '' and load_cursor(channel, name)
  local holds = cursor and cursor.holder == reader.id
  local lost = name ~= '' and (not cursor or (reader.offset and not holds))
  if consumer == '1' and (reader.stop or reader.leave or lost) then
    channel.state.consumers = channel.state.consumers - 1
    call('HSET', channel.readers, reader.id, '0 ' .. name)
  end
  if holds and (reader.offset or reader.leave) then
    cursor.offset = reader.offset or cursor.offset
    if reader.leave then cursor.holder, channel.has_news = '', true end
    save_cursor(channel, cursor)
  end
  if reader.leave or lost then
    call('HDEL', channel.readers, reader.id)
    return {status = lost and 'lost' or 'left'}
  end
  return reader.claim and claim(channel, reader, cursor) or {}
end

function readers.delete_cursor(channel, name)
  local cursor = load_cursor(channel, name)
  if not cursor then return 'missing' end
  if cursor.holder ~= '' then return 'in_use' end
  call('HDEL', channel.cursors, name)
  return 'deleted'
end

return readers
