-- A worker's one round trip: renew its lease, ship output, settle, hand back, and claim for its free slots.

local session = request.session
local MAX_SET_ASIDE, MAX_POPS, MAX_CLAIMED_BYTES = 1000, 2000, 8 * 1024 * 1024

local function renew()
  call('ZADD', P .. 'workers', int(now + request.lease), session)
end

local function owns(id, delivery)
  local was = ownership(id)
  return was[5] == 'running' and was[2] == session and tonumber(was[6]) == delivery and was
end

local function ship_output()
  for _, item in ipairs(request.output) do
    local id, chunk = item[1], blob()
    local was = owns(id, item[2])
    if was and not was[4] then
      call('HINCRBY', attempt_key(id), 'shipped', '1')
      call('RPUSH', P .. 'output:' .. id, chunk)
      count_output(id, #chunk)
      tell_reader(was[1], id, true)
    end
  end
end

local function settle()
  local refused = {}
  for _, item in ipairs(request.settle) do
    local id, outcome, record = item[1], blob(), request.with_records and blob()
    local was = owns(id, item[2])
    if was then
      finish(id, was, outcome, item[3], item[4])
      if record then store_result(id, record, RETENTION) end
    else
      table.insert(refused, id)
    end
  end
  return refused
end

-- When the list is full, the oldest entry makes way.
local function set_aside(message, queue, reason)
  call('LPUSH', P .. 'set-aside', cjson.encode({queue = queue, reason = reason, at = now}) .. '\n' .. message)
  call('LTRIM', P .. 'set-aside', 0, MAX_SET_ASIDE - 1)
  call('PEXPIRE', P .. 'set-aside', request.retention)
end

local function hand_back()
  for _, item in ipairs(request.reject) do
    local id, reason = item[1], item[3]
    if owns(id, item[2]) then
      local was = call('HMGET', attempt_key(id), 'message', 'queue')
      set_aside(was[1], was[2], reason)
      close(id, 'failed', 'not_started', 'its message was set aside: ' .. reason)
    end
  end
  for _, item in ipairs(request.hand_back) do
    if owns(item[1], item[2]) then
      put_back(item[1], item[3] or call('HGET', attempt_key(item[1]), 'limit') == '0')
    end
  end
end

local claims, claimed, unreadable, pops, bytes = {}, {}, 0, 0, 0

local function lease(message, queue, list)
  local id, headers = message_id(message)
  if not id or (headers.shunter or 1) ~= 1 then
    unreadable = unreadable + 1
    return set_aside(message, queue, id and 'expected format 1, found another; upgrade workers before submitters' or
      'expected a Celery message of protocol 2, with an id in its headers')
  end
  local key, foreign, once = attempt_key(id), headers.shunter == nil, request.once[headers.task or '']
  local was = call('HMGET', key, 'state', 'delivery', 'lost', 'reader', 'list', 'epoch', 'limit')
  -- One of ours counts only while its record says that it is waiting: otherwise it is a leftover copy.
  if was[1] ~= 'queued' and (was[1] or not foreign) then return end
  -- Stale data can bring back an attempt that has long finished. So after data may have been lost, one runs only if
  -- its owner has asked for it since. An owner that comes later finds it unknown, and sends it again.
  if not foreign and was[6] ~= EPOCH and not once then return call('DEL', key) end
  local delivery, lost = math.max(now, (tonumber(was[2]) or 0) + 1), tonumber(was[3]) or 0
  list = was[5] or list
  call('HSET', key, 'state', 'running', 'session', session, 'worker', request.name,
    'delivery', delivery == now and NOW or int(delivery), 'message', message, 'limit', redelivery_limit(was[7], once))
  if foreign then call('HSET', key, 'foreign', 1, 'queue', queue, 'list', list) end
  table.insert(claimed, id)
  tell_reader(was[4], id, false)
  bytes = bytes + #message
  table.insert(claims, {id, delivery, queue, list, lost, foreign and 1 or 0, message})
end

local function has_room() return #claims < request.want and pops < MAX_POPS and bytes < MAX_CLAIMED_BYTES end

local function take(queue, list)
  local message = call('RPOP', list)
  if message then
    pops = pops + 1
    lease(message, queue, list)
  end
  return message
end

-- Higher bands first; within a band, the queues take turns.
local function claim(queues)
  for _, queue in ipairs(request.take_suspect and queues or {}) do
    while #claims == 0 and has_room() and take(queue, P .. 'suspects:' .. queue) do end
  end
  for _, band in ipairs(BANDS) do
    local left = queues
    while #left > 0 and has_room() do
      local still = {}
      for _, queue in ipairs(left) do
        if has_room() and take(queue, request.prefix .. queue .. band) then table.insert(still, queue) end
      end
      left = still
    end
  end
end

local function open_queues()
  local paused, open = {}, {}
  for _, queue in ipairs(call('SMEMBERS', P .. 'paused')) do paused[queue] = true end
  for _, queue in ipairs(now >= hold and request.queues or {}) do
    if not paused[queue] and has_work(queue) then table.insert(open, queue) end
  end
  return open
end

-- Output that nobody is reading may fill only half the room, so that it does not hold up everyone else's.
local function unread_attempts(output_bytes)
  local unread = {}
  for _, id in ipairs(output_bytes > request.output_limit / 2 and request.with_output or {}) do
    local reader = call('HGET', attempt_key(id), 'reader')
    if reader and call('EXISTS', P .. 'reading:' .. reader) == 0 then table.insert(unread, id) end
  end
  return unread
end

if request.epoch ~= epoch or tonumber(call('HGET', P .. 'worker-turn', session)) ~= request.turn then return reply() end
renew()
ship_output()
local refused = settle()
hand_back()
for _, id in ipairs(request.cancel) do
  if call('HGET', attempt_key(id), 'state') ~= 'running' then cancel(id) end
end

local refusals = {}
if request.info then
  call('HSET', P .. 'worker-info', session, request.info)
  for _, queue in ipairs(request.reserve) do
    local why = reserve_queue(queue)
    if why then table.insert(refusals, {queue, why}) end
  end
  do_chores()
end

local open = #refusals == 0 and open_queues() or {}
claim(open)
call_with_all('SADD', P .. 'held:' .. session, claimed)
-- This worker took the token that would have woken another, so it passes it on if it leaves work behind.
for _, queue in ipairs(open) do
  if queue == request.woken_by and not has_room() and has_work(queue) then ring('queue:' .. queue) end
end

flush()
local heard = call('LPOP', P .. 'notices:' .. session, '10000') or {}
if request.leave then end_session(session, false) end
local output_bytes = #request.output > 0 and tonumber(call('HGET', P .. 'broker', 'output')) or tonumber(state[5]) or 0
local congested = (full or output_bytes > request.output_limit) and 1 or 0
return reply(claims, has_room() and 0 or 1, refused, heard, congested, unread_attempts(output_bytes), refusals, unreadable)
