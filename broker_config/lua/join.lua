-- A worker starts its session, or starts it again after a lost connection, a lapsed lease or lost data.
-- It says what it holds, and learns which of those are no longer its own.

local session = request.session
if request.epoch ~= epoch then return reply() end
-- Requests of an earlier turn may still be on their way, through a connection that was given up.
if (tonumber(call('HGET', P .. 'worker-turn', session)) or 0) >= request.turn then return reply() end
call('HSET', P .. 'worker-turn', session, request.turn)
call('ZADD', P .. 'workers', int(now + request.lease), session)
call('HSET', P .. 'worker-info', session, request.info)

local keep, lost, settled = {}, {}, {}
for _, item in ipairs(request.held) do
  local id, delivery, queue, list, times_lost, foreign, once = unpack(item)
  local message, key = blob(), attempt_key(id)
  local was = call('HMGET', key, 'state', 'session', 'delivery', 'cancel', 'reader', 'limit')
  local mine = was[2] == session and tonumber(was[3]) == delivery
  if was[1] == 'done' then
    table.insert(mine and settled or lost, id)
  elseif (not was[1] and not request.data_lost) or (was[1] == 'running' and tonumber(was[3]) > delivery) then
    table.insert(lost, id)
  else
    if was[1] == 'running' and was[2] ~= session then
      call('SREM', P .. 'held:' .. was[2], id)
      tell_worker(was[2], 'l' .. id)
    end
    unqueue(id, message)
    call('HSET', key, 'state', 'running', 'session', session, 'worker', request.name, 'delivery', int(delivery),
      'queue', queue, 'list', list, 'message', message, 'epoch', EPOCH, 'limit', redelivery_limit(was[6], once))
    call('HSETNX', key, 'lost', times_lost)
    if foreign then call('HSET', key, 'foreign', 1) end
    call('SADD', P .. 'held:' .. session, id)
    if was[4] then tell_worker(session, 'x' .. id) end
    if not mine then tell_reader(was[5], id, false) end
    keep[id] = true
  end
end
-- The rest were claimed by a request whose reply never arrived. They have not started.
put_back_all(session, false, keep)
return reply(lost, settled)
