-- What an operator does to one queue, or asks about one attempt.

local PURGE_AT_ONCE, PURGE_BYTES, PAGE, MAX_SEARCHED = 1000, 8 * 1024 * 1024, 100, 50000
local actions = {}

function actions.pause() return call('SADD', P .. 'paused', request.queue) end

function actions.resume()
  ring('queue:' .. request.queue)
  return call('SREM', P .. 'paused', request.queue)
end

-- A message counts if a worker would have run it. Returns how many did, and whether more are left.
function actions.purge()
  local purged, pops, bytes = 0, 0, 0
  for _, list in ipairs(queue_lists(request.queue)) do
    while pops < PURGE_AT_ONCE and bytes < PURGE_BYTES do
      local message = call('RPOP', list)
      if not message then break end
      pops, bytes = pops + 1, bytes + #message
      local id, headers = message_id(message)
      local was = id and call('HGET', attempt_key(id), 'state')
      if not id then
        purged = purged + 1
      elseif was == 'queued' or (not was and headers.shunter == nil) then
        if not was then call('HSET', attempt_key(id), 'queue', request.queue, 'foreign', 1) end
        close(id, 'cancelled', 'cancelled', 'purged from the queue ' .. request.queue)
        purged = purged + 1
      end
    end
  end
  return {purged, has_work(request.queue) and 1 or 0}
end

-- How many messages a worker takes from the queue before this attempt's.
local function ahead_of(id, queue, own_list)
  local ahead, mark = 0, '"' .. id .. '"'
  for index, list in ipairs(queue_lists(queue)) do
    local length = call('LLEN', list)
    if index == 1 or list == own_list then
      for skipped = 0, math.min(length, MAX_SEARCHED) - 1, PAGE do
        local page = call('LRANGE', list, -skipped - PAGE, -skipped - 1)
        for place = #page, 1, -1 do
          if string.find(page[place], mark, 1, true) then return ahead + skipped + #page - place end
        end
      end
    end
    ahead = ahead + length
    if list == own_list then break end
  end
  return ahead
end

function actions.trace()
  local was = call('HMGET', attempt_key(request.attempt), 'state', 'worker', 'lost', 'outcome', 'queue', 'list')
  local ahead = was[1] == 'queued' and ahead_of(request.attempt, was[5], was[6]) or 0
  return {was[1], was[2], tonumber(was[3]) or 0, was[4], ahead}
end

-- Chunks from the `start`th on, left in place for the run's owner. Returns them, and the number of the next.
function actions.peek()
  local first = tonumber(call('HGET', attempt_key(request.attempt), 'first')) or 0
  local start = math.max(request.start, first)
  local chunks = call('LRANGE', P .. 'output:' .. request.attempt, start - first, start - first + request.count - 1)
  return {chunks, start + #chunks}
end

-- Only the line before each message is read: the message itself may hold a secret.
function actions.set_aside()
  local rows = {}
  for index = 0, call('LLEN', P .. 'set-aside') - 1 do
    local entry = call('LINDEX', P .. 'set-aside', index)
    local split = string.find(entry, '\n', 1, true)
    local note, message = string.sub(entry, 1, split - 1), string.sub(entry, split + 1)
    local holder = call('HGET', P .. 'queues', cjson.decode(note).queue)
    if not holder or cjson.decode(holder)[1] == request.team then
      table.insert(rows, {note, #message, message_id(message) or false, request.with_messages and message})
    end
  end
  return rows
end

return reply(actions[request.action]())
