-- The first call on each new connection. A restart or a failover may have lost writes, so it starts a new epoch,
-- and for a grace nothing is claimed or reaped while workers say what they hold.

local info = redis.pcall('INFO', 'server')
local server = type(info) == 'string' and string.match(info, 'run_id:(%x+)')
local known = call('HGET', P .. 'broker', 'server')
local changed
if server then
  changed = known and known ~= server
  call('HSET', P .. 'broker', 'server', server)
else
  -- This user may not ask which server it is, so any lost connection has to count as a restart.
  changed = request.reconnected and now - epoch > GRACE
end
if changed then
  epoch = math.max(now, epoch + 1)
  call('HSET', P .. 'broker', 'epoch', int(epoch), 'hold', int(now + GRACE))
end

local refusals = {}
for _, queue in ipairs(request.queues) do
  local why = reserve_queue(queue)
  if why then table.insert(refusals, {queue, why}) end
end
local memory = redis.pcall('INFO', 'memory')
local policy = type(memory) == 'string' and not string.find(memory, 'maxmemory:0\r') and
  string.match(memory, 'maxmemory_policy:([%w-]+)')
local too_old = type(redis.pcall('HRANDFIELD', P .. 'broker')) == 'table'
return reply(policy or 'noeviction', too_old and 1 or 0, refusals)
