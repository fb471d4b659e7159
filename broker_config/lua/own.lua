-- An executor's one round trip: acknowledge, publish, cancel, and collect the news of its attempts.

local reader = request.reader
local news_key = P .. 'news:' .. reader
local READING_TTL = '3000'  -- a few of its heartbeats

local function acknowledge()
  for _, item in ipairs(request.output_read) do
    local id, upto = item[1], item[2]
    local was = call('HMGET', attempt_key(id), 'first', 'reader', 'read')
    local first, bytes = tonumber(was[1]) or 0, 0
    if was[2] == reader and upto > first then
      for _, chunk in ipairs(call('LPOP', P .. 'output:' .. id, upto - first) or {}) do bytes = bytes + #chunk end
      -- After a reconnect, `read` may have gone back to before this acknowledgement.
      call('HSET', attempt_key(id), 'first', upto, 'read', math.max(upto, tonumber(was[3]) or 0))
      count_output(id, 0 - bytes)
    end
  end
  for _, id in ipairs(request.retire) do retire(id) end
end

-- Become the reader of an attempt that the broker knows. Returns false if it knows none.
local function follow(id, fence)
  local key = attempt_key(id)
  local was = call('HMGET', key, 'state', 'fence', 'outcome', 'first')
  if not was[1] then return false end
  if was[1] == 'done' and not was[3] then return call('DEL', key) and false end
  if fence >= (tonumber(was[2]) or 0) then
    call('HSET', key, 'reader', reader, 'fence', fence, 'read', was[4] or 0, 'epoch', EPOCH)
    if was[1] ~= 'queued' then tell_reader(reader, id, false) end
  end
  return true
end

-- A record that says it is waiting for a delivery which its owner saw start has come back with stale data.
local function drop_if_stale(id, delivery)
  local was = call('HMGET', attempt_key(id), 'state', 'delivery')
  if was[1] == 'queued' and (tonumber(was[2]) or 0) < delivery then call('DEL', attempt_key(id)) end
end

local function find()
  local unknown = {}
  for _, item in ipairs(request.find) do
    if item[3] > 0 then drop_if_stale(item[1], item[3]) end
    if not follow(item[1], item[2]) then table.insert(unknown, item[1]) end
  end
  return unknown
end

local function publish()
  local checked, refusals, messages, limit = {}, {}, {}, redelivery_limit()
  for _, item in ipairs(request.publish) do
    local id, fence, queue, band, lost, redeliver = unpack(item)
    local message, key = blob(), attempt_key(id)
    if checked[queue] == nil then checked[queue] = reserve_queue(queue) or false end
    if checked[queue] then
      table.insert(refusals, {id, queue, checked[queue]})
    elseif not full and not follow(id, fence) then
      local list = request.prefix .. queue .. BANDS[band / 3 + 1]
      call('HSET', key, 'state', 'queued', 'reader', reader, 'fence', int(fence), 'queue', queue, 'list', list,
        'since', NOW, 'lost', int(lost), 'limit', limit, 'epoch', EPOCH)
      if lost > (redeliver and request.max_redeliveries or 0) then
        close_as_lost(id, lost)
      else
        gather(messages, list, message)
        ring('queue:' .. queue)
      end
    end
  end
  for list, all in pairs(messages) do call_with_all('LPUSH', list, all) end
  return refusals
end

local function cancel_all()
  for _, item in ipairs(request.cancel) do
    local id = item[1]
    unqueue(id, blob())
    cancel(id)
    if item[3] then follow(id, item[2]) end
  end
end

-- Nothing of ours removes a message and leaves its record waiting, but `celery purge` and stock workers do.
local function audit()
  for _, id in ipairs(request.audit) do
    local was = call('HMGET', attempt_key(id), 'state', 'list', 'queue')
    if was[1] == 'queued' and call('EXISTS', was[2], P .. 'suspects:' .. was[3]) == 0 then
      close(id, 'failed', 'not_started', 'its message is gone from the queue ' .. was[3] ..
        ": it was purged, or taken by a worker that is not Shunter's")
    end
  end
end

local function collect()
  local rows, budget, done = {}, request.budget, 0
  flush()
  call('DEL', P .. 'bell:reader:' .. reader)
  for _, id in ipairs(budget > 0 and call('ZRANGE', news_key, 0, 1999) or {}) do
    local key = attempt_key(id)
    local was = call('HMGET', key, 'state', 'worker', 'delivery', 'outcome', 'first', 'read', 'reader', 'shipped')
    local first, read, chunks = tonumber(was[5]) or 0, tonumber(was[6]) or 0, {}
    if was[7] == reader then
      while budget > 0 and read + #chunks < (tonumber(was[8]) or 0) do
        local chunk = call('LINDEX', P .. 'output:' .. id, read - first + #chunks)
        if not chunk then break end
        budget = budget - #chunk
        table.insert(chunks, chunk)
      end
      if #chunks > 0 then call('HSET', key, 'read', read + #chunks) end
      -- An outcome waits until all its output has gone before it.
      local outcome = budget > 0 and was[4]
      table.insert(rows, {id, was[1] == 'running' and was[2], tonumber(was[3]) or 0, outcome, chunks, read + #chunks})
      if budget <= 0 then break end
      budget = budget - (outcome and #outcome or 0)
    end
    done = done + 1
    if budget <= 0 then break end
  end
  if done > 0 then call('ZREMRANGEBYRANK', news_key, 0, done - 1) end
  return rows
end

if request.epoch ~= epoch or now > request.deadline then return reply() end
acknowledge()
local unknown = find()
local refusals = publish()
cancel_all()
local workers = false
if request.chores then
  do_chores()
  audit()
  if request.budget > 0 then call('SET', P .. 'reading:' .. reader, 1, 'PX', READING_TTL) end
  workers = call('HVALS', P .. 'worker-info')
end
local rows = collect()
return reply(rows, call('EXISTS', news_key), unknown, refusals, full and 1 or 0, workers)
