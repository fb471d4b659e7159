-- Runs before every script. ARGV[1] is the request as JSON; messages, outcomes and output follow as blobs.
--
-- Beside kombu's queue lists and Celery's result records, the keys are, after `shunter:1:`
--   broker             hash    epoch, server, tick, hold, calm, output
--   attempt:<id>       hash    state (queued, running, done), queue, list, since, reader, fence, session, worker,
--                              delivery, message, lost, limit (on lost), cancel, foreign, outcome, epoch,
--                              and, as counts of its chunks: shipped, read (sent to its reader), first (acknowledged)
--   output:<id>        list    unread chunks; `unread` (hash) has their bytes by attempt
--   workers            zset    session -> when its lease ends; `worker-info` and `worker-turn` (hashes) go with it
--   lost-workers       list    the last workers whose leases ran out
--   held:<session>     set     the attempts that its lease covers
--   notices:<session>  list    what it must hear: x<id> cancel, l<id> lost, r<id> read by its owner
--   news:<reader>      zset    attempts that changed since the reader looked
--   reading:<reader>   string  there while the reader takes output
--   bell:<name>        list    one token, which wakes a queue's worker or a reader
--   suspects:<queue>   list    messages on their last delivery
--   queues             hash    queue -> [team, reserved until];  paused (set);  stats:<queue> (hash)
--   set-aside          list    messages that could not be run, each with its reason

local request = cjson.decode(ARGV[1])
local call = redis.call
local P = request.prefix .. 'shunter:1:'
local BANDS = {'', '\6\0223', '\6\0226', '\6\0229'}
local BUCKETS = {'0.01', '0.1', '1', '10', '60', '600', '3600'}
local GRACE = request.grace
local READ_TTL = '60000'  -- a record outlasts any delayed request that could send its attempt again

local blobs_taken = 1
local function blob()
  blobs_taken = blobs_taken + 1
  return ARGV[blobs_taken]
end

-- Redis is slow to turn Lua's numbers into text, so the common ones are turned once.
local function int(number) return string.format('%d', number) end
local RETENTION = int(request.retention)

-- At maxmemory Redis refuses only a script's first write. The probe learns whether it is full, and the DEL lets
-- the rest go on: work that was accepted must still finish, which is also what frees memory.
local full = redis.pcall('SET', P .. 'probe', 1).err ~= nil
call('DEL', P .. 'probe')

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local moment = clock[1] * 1000000 + clock[2]

-- The epoch is the time at which data may last have been lost.
local state = call('HMGET', P .. 'broker', 'epoch', 'tick', 'hold', 'calm', 'output')
local epoch, hold, calm = tonumber(state[1]), tonumber(state[3]) or 0, tonumber(state[4]) or 0
if not epoch then
  epoch = now
  call('HSET', P .. 'broker', 'epoch', int(epoch))
elseif now - (tonumber(state[2]) or now) > request.gap then
  -- Nobody has reached the broker for a while, so an expired lease says nothing about its worker.
  calm = math.max(calm, now + math.min(GRACE, request.lease))
  call('HSET', P .. 'broker', 'calm', int(calm))
end
local NOW, EPOCH = int(now), int(epoch)
call('HSET', P .. 'broker', 'tick', NOW)

local closed = {}  -- outcomes that a script decided by itself

local function attempt_key(id) return P .. 'attempt:' .. id end

-- The id and headers of a Celery message, or nothing. Ours begin alike, which saves parsing all of them.
local function message_id(message)
  local task, ours = string.match(message, '^{"headers":{"shunter":1,"task":"([%w._]+)","id":"([%w-]+)"')
  if ours then return ours, {shunter = 1, task = task} end
  local parsed, envelope = pcall(cjson.decode, message)
  local headers = parsed and type(envelope) == 'table' and envelope.headers
  local id = type(headers) == 'table' and headers.id
  if type(id) == 'string' and #id > 0 and #id <= 255 and not string.find(id, '[^!-~]') then return id, headers end
end

local rung = {}
local function ring(name)
  local key = P .. 'bell:' .. name
  if not rung[name] and call('EXISTS', key) == 0 then
    call('LPUSH', key, 1)
    call('PEXPIRE', key, READ_TTL)
  end
  rung[name] = true
end

-- News, notices and counts are gathered, and written by `flush` with one command for each key.
local news, notices, counts = {}, {}, {}

local function gather(lists, name, first, second)
  local list = lists[name] or {}
  lists[name], list[#list + 1] = list, first
  list[#list + 1] = second
end

local function tell_reader(reader, id, wake)
  if not reader then return end
  moment = moment + 1
  gather(news, reader, int(moment), id)
  if wake then ring('reader:' .. reader) end
end

local function tell_worker(session, notice)
  if session then gather(notices, session, notice) end
end

local function count(queue, name, amount)
  counts[queue] = counts[queue] or {}
  counts[queue][name] = (counts[queue][name] or 0) + amount
end

local function call_with_all(command, key, values)
  for first = 1, #values, 2000 do call(command, key, unpack(values, first, math.min(#values, first + 1999))) end
end

local function flush()
  for reader, list in pairs(news) do
    call_with_all('ZADD', P .. 'news:' .. reader, list)
    call('PEXPIRE', P .. 'news:' .. reader, RETENTION)
  end
  for session, list in pairs(notices) do
    if call('ZSCORE', P .. 'workers', session) then call_with_all('RPUSH', P .. 'notices:' .. session, list) end
  end
  for queue, amounts in pairs(counts) do
    for name, amount in pairs(amounts) do call('HINCRBY', P .. 'stats:' .. queue, name, int(amount)) end
  end
  news, notices, counts = {}, {}, {}
end

local function queue_lists(queue)
  local lists = {P .. 'suspects:' .. queue}
  for _, band in ipairs(BANDS) do table.insert(lists, request.prefix .. queue .. band) end
  return lists
end

local function has_work(queue) return call('EXISTS', unpack(queue_lists(queue))) > 0 end

-- A queue belongs to one team while that team uses it or has messages on it. Returns why not, or nil.
local function reserve_queue(queue)
  local entry = call('HGET', P .. 'queues', queue)
  local holder = entry and cjson.decode(entry)
  if holder and holder[1] ~= request.team and (holder[2] > now or has_work(queue)) then return 'team:' .. holder[1] end
  local kind = call('TYPE', request.prefix .. queue).ok
  if kind ~= 'none' and kind ~= 'list' then return 'type:' .. kind end
  call('HSET', P .. 'queues', queue, cjson.encode({request.team, now + request.lease}))
end

local function count_output(id, bytes)
  if call('HINCRBY', P .. 'unread', id, int(bytes)) <= 0 then call('HDEL', P .. 'unread', id) end
  call('HINCRBY', P .. 'broker', 'output', int(bytes))
end

local function drop_output(id)
  local bytes = call('HGET', P .. 'unread', id)
  if bytes then
    count_output(id, -bytes)
    call('UNLINK', P .. 'output:' .. id)
  end
end

local function result_key(id) return request.prefix .. 'celery-task-meta-' .. id end

local function store_result(id, record, life)
  local key = result_key(id)
  call('SET', key, record, 'PX', life)
  call('PUBLISH', key, record)
end

-- The record of an outcome that came first, and may have been read since.
local function store_late_result(id, record)
  local left = call('HEXISTS', attempt_key(id), 'foreign') == 0 and call('PTTL', attempt_key(id))
  store_result(id, record, left and left > 0 and left or RETENTION)
end

local function ownership(id)
  return call('HMGET', attempt_key(id), 'reader', 'session', 'queue', 'foreign', 'state', 'delivery')
end

-- The one way into the final state. `was` is the attempt's `ownership`.
local function finish(id, was, outcome, final_state, duration)
  local key = attempt_key(id)
  if was[2] then call('SREM', P .. 'held:' .. was[2], id) end
  call('HSET', key, 'state', 'done', 'outcome', outcome, 'message', '')
  call('PEXPIRE', key, was[4] and READ_TTL or RETENTION)
  tell_reader(was[1], id, true)
  if not was[3] then return end
  count(was[3], final_state, 1)
  if duration then
    local bucket = 'inf'
    for _, limit in ipairs(BUCKETS) do
      if duration <= tonumber(limit) then bucket = limit break end
    end
    count(was[3], 'le:' .. bucket, 1)
    count(was[3], 'microseconds', duration * 1000000)
  end
end

local function close(id, final_state, cause, reason)
  local was = call('HMGET', attempt_key(id), 'worker', 'delivery')
  local outcome = cjson.encode({
    attempt = id, state = final_state, cause = cause, reason = reason, worker = was[1] or nil, delivery = tonumber(was[2]),
  })
  finish(id, ownership(id), outcome, final_state)
  call('HDEL', attempt_key(id), 'session')  -- a worker that still runs it must find it lost, not settled
  table.insert(closed, outcome)
end

local function close_as_lost(id, times, worker)
  close(id, 'failed', 'worker_lost', 'worker_lost: its worker died or fell silent ' ..
    (times == 1 and 'once' or times .. ' times') .. (worker and ', last ' .. worker or '') .. ', and it is not sent again')
end

-- A task that kills workers takes its neighbours with it. So on a last delivery, each worker runs one at a time.
local function is_suspect(lost, limit) return lost >= math.max(2, limit) end

-- The lowest limit of its owner's and its workers' holds, whoever finds that a lease has run out.
local function redelivery_limit(stored, once)
  return once and '0' or stored and tonumber(stored) <= request.max_redeliveries and stored or int(request.max_redeliveries)
end

-- Take a running attempt from its worker. `blame` counts it as a lost delivery.
local function put_back(id, blame)
  local key = attempt_key(id)
  local was = call('HMGET', key, 'session', 'cancel', 'lost', 'queue', 'list', 'message', 'worker', 'reader', 'limit')
  local lost, limit = (tonumber(was[3]) or 0) + (blame and 1 or 0), tonumber(was[9])
  if was[2] then return close(id, 'cancelled', 'cancelled', 'cancelled') end
  if blame and lost > limit then return close_as_lost(id, lost, was[7]) end
  call('SREM', P .. 'held:' .. was[1], id)
  call('HDEL', key, 'session', 'message')
  call('HSET', key, 'state', 'queued', 'lost', lost, 'since', NOW)
  call('RPUSH', is_suspect(lost, limit) and P .. 'suspects:' .. was[4] or was[5], was[6])
  if blame then count(was[4], 'redelivered', 1) end
  ring('queue:' .. was[4])
  tell_reader(was[8], id, false)
end

-- Take a waiting attempt's message off its queue.
local function unqueue(id, message)
  local was = call('HMGET', attempt_key(id), 'state', 'list', 'queue')
  if was[1] == 'queued' and call('LREM', was[2], -1, message) == 0 then
    call('LREM', P .. 'suspects:' .. was[3], -1, message)
  end
end

local function put_back_all(session, blame, keep)
  local ids = call('SMEMBERS', P .. 'held:' .. session)
  table.sort(ids, function(a, b) return a > b end)
  for _, id in ipairs(ids) do
    if not (keep and keep[id]) then
      local was = call('HMGET', attempt_key(id), 'state', 'session')
      if was[1] == 'running' and was[2] == session then put_back(id, blame) end
      call('SREM', P .. 'held:' .. session, id)
    end
  end
end

local function end_session(session, blame)
  local info = blame and call('HGET', P .. 'worker-info', session)
  if info then
    local lease_end = tonumber(call('ZSCORE', P .. 'workers', session))
    call('LPUSH', P .. 'lost-workers', cjson.encode({info = info, lease_end = lease_end}))
    call('LTRIM', P .. 'lost-workers', 0, 99)
    call('PEXPIRE', P .. 'lost-workers', 3600000)
  end
  put_back_all(session, blame)
  call('ZREM', P .. 'workers', session)
  call('HDEL', P .. 'worker-info', session)
  call('HDEL', P .. 'worker-turn', session)
  call('DEL', P .. 'notices:' .. session)
end

-- An attempt whose outcome is safe with its owner. If stale data brought it back to life, this ends it again.
local function retire(id)
  local key = attempt_key(id)
  local was = call('HMGET', key, 'state', 'session', 'shipped')
  if not was[1] then return end
  if was[1] ~= 'done' then
    if was[2] then call('SREM', P .. 'held:' .. was[2], id) end
    call('HDEL', key, 'message')
    call('HSET', key, 'state', 'done')
  end
  tell_worker(was[2], (was[1] == 'done' and 'r' or 'l') .. id)
  if was[3] then drop_output(id) end
  call('PEXPIRE', key, READ_TTL)
  call('PEXPIRE', result_key(id), READ_TTL)
end

local function cancel(id)
  local was = call('HMGET', attempt_key(id), 'state', 'session')
  if was[1] == 'running' then
    call('HSET', attempt_key(id), 'cancel', 1)
    tell_worker(was[2], 'x' .. id)
  elseif was[1] ~= 'done' then
    close(id, 'cancelled', 'cancelled', 'cancelled before it started')
  end
end

-- Everyone who talks to the broker shares the chores, so they are done as long as anyone is there to care.
local function do_chores()
  if now >= hold and now >= calm then
    for _, session in ipairs(call('ZRANGEBYSCORE', P .. 'workers', '-inf', int(now), 'LIMIT', 0, 8)) do
      end_session(session, true)
    end
  end
  for _, id in ipairs(call('HRANDFIELD', P .. 'unread', 8)) do
    if call('EXISTS', attempt_key(id)) == 0 then drop_output(id) end
  end
  for _, queue in ipairs(call('HRANDFIELD', P .. 'queues', 1)) do
    local unused = now - cjson.decode(call('HGET', P .. 'queues', queue))[2] > request.retention
    if unused and not has_work(queue) then
      call('HDEL', P .. 'queues', queue)
      call('DEL', P .. 'stats:' .. queue)
    end
  end
end

-- Events and result records that rode along with the request. Their blobs come first.
if request.events then call('PUBLISH', request.events, blob()) end
for _, id in ipairs(request.records or {}) do store_late_result(id, blob()) end

local function reply(...)
  flush()
  return {epoch, now, closed, ...}
end
