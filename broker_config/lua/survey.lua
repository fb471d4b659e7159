-- What an operator sees of a broker: its workers and its queues. It costs the same however many tasks wait.

local function running_by_queue(session, info)
  local held, queues = P .. 'held:' .. session, {}
  for _, queue in ipairs(info.queues) do queues[queue] = true end
  for queue in pairs(info.running or {}) do queues[queue] = true end
  local first = next(queues)
  if first and not next(queues, first) then return {{first, call('SCARD', held)}} end
  local counts, rows = {}, {}
  for _, id in ipairs(call('SMEMBERS', held)) do
    local queue = call('HGET', attempt_key(id), 'queue')
    if queue then counts[queue] = (counts[queue] or 0) + 1 end
  end
  for queue, count in pairs(counts) do table.insert(rows, {queue, count}) end
  return rows
end

local function waiting_since(message)
  local id = message_id(message)
  return id and tonumber(call('HGET', attempt_key(id), 'since'))
end

-- Redelivered messages go to the front with a new `since`, so the oldest may be a little way behind them.
local function describe(queue)
  local waiting, oldest = 0, false
  for _, list in ipairs(queue_lists(queue)) do
    local length = redis.pcall('LLEN', list)
    if type(length) == 'number' and length > 0 then
      waiting = waiting + length
      for _, place in ipairs({1, math.min(length, 16), math.min(length, 256)}) do
        local since = waiting_since(call('LINDEX', list, -place))
        if since and (not oldest or since < oldest) then oldest = since end
      end
    end
  end
  return {queue, waiting, oldest, call('SISMEMBER', P .. 'paused', queue), call('HGETALL', P .. 'stats:' .. queue)}
end

local names, workers, queues = {}, {}, {}
local leases = call('ZRANGE', P .. 'workers', 0, -1, 'WITHSCORES')
for index = 1, #leases, 2 do
  local session = leases[index]
  local text = call('HGET', P .. 'worker-info', session)
  local info = text and cjson.decode(text)
  if info and (info.team == cjson.null and '' or info.team) == request.team then
    table.insert(workers, {text, tonumber(leases[index + 1]), running_by_queue(session, info)})
    for _, queue in ipairs(info.queues) do names[queue] = true end
  end
end

for _, queue in ipairs(request.queues) do names[queue] = true end
for _, queue in ipairs(call('SMEMBERS', P .. 'paused')) do names[queue] = true end
local holders = call('HGETALL', P .. 'queues')
for index = 1, #holders, 2 do names[holders[index]] = cjson.decode(holders[index + 1])[1] == request.team end
for queue, ours in pairs(names) do
  if ours then table.insert(queues, describe(queue)) end
end

return reply(workers, queues, call('LRANGE', P .. 'lost-workers', 0, -1), call('LLEN', P .. 'set-aside'), full and 1 or 0)
