-- Moves the record of one operation, as src/idempotency/record.rs does.
--
-- KEYS: the record, a hash. docs/redis.md lists its fields.
-- ARGV: command, owner, head, ttl, lease. A claim may add who makes it. A finished operation adds its receipt,
-- its response, and the field for that: `answer`, or `sealed`, where no proxy takes it for a plain response.
-- Reply: empty, or what a read, a lost claim or an overrule found: state, head, for a finished operation the
-- receipt and the response or its size, and who made the claim. 'inspect' adds the time left, a lapse and
-- the owner.

local VERSION = '1'
-- How long a lapsed lease waits for a retry to start its grace, even beyond the ttl.
local LAPSED_FOR = 3600000
-- How long a withdrawn claim is remembered, in case it is still on its way. TCP gives up by then.
local WITHDRAWN_FOR = 900000
-- A claim is told only the size of a larger response, because its request may yet be refused.
local SMALL_RESPONSE = 16384
-- Envoy buffers at most 32 MiB of a callout's response.
local LARGEST_RESPONSE = 33554432 - 4096

local key, command, owner, head = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local ttl, lease = tonumber(ARGV[4]), tonumber(ARGV[5])
-- 'reclaim' is a claim that may also take over an operation whose outcome is unknown.
local is_claim = command == 'claim' or command == 'reclaim'
local claimant, receipt = is_claim and ARGV[6], not is_claim and ARGV[6]
local response, response_field = ARGV[7], ARGV[8] or 'answer'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local withdrawal = 'withdrawn:' .. owner
local stored = redis.call('HMGET', key, 'v', 'state', 'owner', 'head', 'deadline', 'lease_ends',
  'grace_ends', 'withdrawn_until', withdrawal, 'first')
if stored[1] and stored[1] ~= VERSION then
  -- It holds no claim of ours to withdraw, and an error would have that tried again and again.
  if command == 'release' or command == 'abandon' then return {} end
  return redis.error_reply('ERR a record has an unknown format version')
end
local state, is_owner, stored_head = stored[2], stored[3] == owner, stored[4]
local deadline, lease_ends = tonumber(stored[5]), tonumber(stored[6])
local withdrawn_until, is_withdrawn = tonumber(stored[8]) or 0, stored[9]
-- `first` starts with its owner, because a proxy that knows nothing of it leaves it behind.
local first = stored[10] and stored[10]:sub(1, 8) == stored[3] and stored[10]:sub(9)
-- Any renewal moves `lease_ends` and so ends a grace, also that of a proxy which knows of none.
local is_owed_grace = state == 'running' and stored[7] ~= stored[6]

local function expires()
  return math.max(deadline, is_owed_grace and lease_ends + LAPSED_FOR or lease_ends)
end

-- From here on, `state` is false for a free key, and 'unknown' for a lapsed lease. The owner of a
-- lapsed lease may still renew or finish it.
if state == 'abandoned' or (state and expires() <= now) then state = false end
local is_mine = state == 'running' and is_owner
if state == 'running' and lease_ends <= now then state = 'unknown' end

-- Lua would write a large number with an exponent.
local function digits(number) return string.format('%d', number) end

-- A server out of memory refuses only a script's first write, and never an HDEL. So this comes
-- first where a claim must go on or end even then, and after an HSET where it must be refused.
local function clear() redis.call('HDEL', key, 'answer', 'sealed', 'grace_ends') end

local function write(new_state, new_deadline, new_lease_ends)
  deadline, lease_ends, is_owed_grace = new_deadline, new_lease_ends, new_state == 'running'
  local is_urgent = is_mine and not response
  if is_urgent then clear() end
  redis.call('HSET', key, 'v', VERSION, 'state', new_state, 'owner', owner, 'head', head,
    'deadline', digits(deadline), 'lease_ends', digits(lease_ends))
  if stored[1] and not is_urgent then clear() end
  if claimant then redis.call('HSET', key, 'first', owner .. claimant) end
  if receipt then redis.call('HSET', key, 'receipt', receipt) end
  if response then redis.call('HSET', key, response_field, response) end
  redis.call('PEXPIRE', key, digits(expires() - now))
end

-- Extends a lapsed lease once, for an owner that may still be alive.
local function start_grace()
  lease_ends, is_owed_grace = now + lease, false
  clear()
  redis.call('HSET', key, 'lease_ends', digits(lease_ends), 'grace_ends', digits(lease_ends))
  redis.call('PEXPIRE', key, digits(expires() - now))
end

-- Each withdrawn claim has a field of its own, which outlasts other owners' claims and releases.
local function remember_withdrawal()
  withdrawn_until = now + WITHDRAWN_FOR
  redis.call('HSET', key, withdrawal, '', 'withdrawn_until', digits(withdrawn_until))
  if not state then write('abandoned', withdrawn_until, 0) end
end

local function size_of(field)
  -- The server's user may lack this command. Measuring the response here then costs a copy.
  local is_allowed, size = pcall(redis.call, 'HSTRLEN', key, field)
  return is_allowed and size or #(redis.call('HMGET', key, field)[1] or '')
end

-- A response over `max_bytes` is replaced by its size, or left out if no callout could carry it.
local function receipt_and_response(max_bytes)
  local field, size = 'answer', size_of('answer')
  if size == 0 then field, size = 'sealed', size_of('sealed') end
  if size <= max_bytes then return unpack(redis.call('HMGET', key, 'receipt', field)) end
  return redis.call('HMGET', key, 'receipt')[1], size <= LARGEST_RESPONSE and size
end

local function found(max_bytes)
  if state ~= 'done' then return { state, stored_head, first } end
  local its_receipt, its_response = receipt_and_response(max_bytes)
  return { state, stored_head, its_receipt, its_response, first }
end

-- Deleting the record would forget the withdrawn claims.
local function free()
  if now < withdrawn_until then write('abandoned', withdrawn_until, 0) else redis.call('DEL', key) end
end

if is_claim and is_withdrawn then
  -- The claim has arrived after its own withdrawal, and is void.
  return { 'running', head }
elseif is_claim and not state then
  write('running', now + ttl, now + lease)
elseif is_claim and is_mine then
  -- The same claim, sent again because its reply was lost.
  write('running', deadline, now + lease)
elseif command == 'reclaim' and state == 'unknown' and not is_owed_grace and stored_head == head then
  write('running', deadline, now + lease)
elseif (is_claim or command == 'read') and state then
  return found(is_claim and SMALL_RESPONSE or LARGEST_RESPONSE)
elseif command == 'grace' and state == 'unknown' and is_owed_grace then
  start_grace()
elseif command == 'renew' and is_mine then
  write('running', deadline, now + lease)
elseif (command == 'release' or command == 'abandon') and is_mine then
  free()
elseif command == 'abandon' and state ~= 'done' then
  remember_withdrawal()
elseif command == 'finish' and is_mine then
  write(receipt and 'done' or 'unknown', deadline, 0)
elseif (command == 'finish' and not state) or (command == 'bind' and state ~= 'done') then
  -- There is no claim whose deadline could be kept, so the ttl starts now.
  write(receipt and 'done' or 'unknown', now + ttl, 0)
elseif state and command == 'inspect' then
  local reply, is_lapsed = found(0), stored[2] == 'running' and (state == 'unknown') == is_owed_grace
  for _, fact in ipairs({ expires() - now, is_lapsed and 1 or 0, stored[3] }) do reply[#reply + 1] = fact end
  return reply
elseif state and command == 'overrule ' .. state and is_owner and not is_owed_grace then
  clear()
  local replaced = found(0)
  if receipt then write('done', math.max(deadline, now + ttl), 0) else free() end
  return replaced
end
return {}
