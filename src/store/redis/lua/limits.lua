-- Counts one request against its limits, all or none, as src/rate_limit does.
--
-- KEYS: a counter for each limit. Its value is a version byte and a MessagePack list of numbers.
-- ARGV: for each, "action algorithm quota capacity window cost charged-at", perhaps followed by
-- "amount terms". The amount is a settled use or a pause. The terms are an anchor, a holder or the
-- length of a ban. A renewal goes on to list its holders. After the last counter there may be a
-- deadline.
-- Reply: a list of the time, then remaining, reset and wait for each. A counter that cannot be read
-- has the reason in place of remaining. A charge after the deadline is void, and gets the time alone.
--
-- scripts.rs puts each algorithm's file before this one. An algorithm is three functions, where
-- `c` is a counter as built below:
--
--   is_valid(stored)            Whether a stored list has this algorithm's shape.
--   open(c, stored, now)        Brings the list, empty for a new counter, up to date. Sets c.state
--                               and c.wait, and c.changed if that must be saved.
--   update(c, take, give, now)  Takes that many units, or gives that many back from the charge made
--                               at c.charged_at. Returns the units spent, the reset and the key's ttl.
--
-- Redis runs the whole text on every call. A table of algorithms would be built each time, so the
-- dispatch is a chain of ifs.

local VERSION = '\1'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- A counter's list. Fails on anything that this script would not have written.
local function read(key, action, is_valid)
  local stored = action ~= 'reset' and redis.call('GET', key)
  if not stored then return {} end
  if string.sub(stored, 1, 1) ~= VERSION then error('it has an unknown format version', 0) end
  local list = cmsgpack.unpack(string.sub(stored, 2))
  local size = type(list) == 'table' and #list or 0
  local is_sound = size > 0 and is_valid(list)
  for i = 1, size do
    local number = list[i]
    is_sound = is_sound and number >= 0 and number < 2 ^ 60 and number % 1 == 0
  end
  if not is_sound then error('it is damaged', 0) end
  return list
end

-- Check every limit before writing to any.
local counters, admitted, spends = {}, true, false
for i, key in ipairs(KEYS) do
  local action, letter, quota, capacity, window, cost, charged_at, amount, terms, holders =
    string.match(ARGV[i], '(%a+) (%a) (%d+) (%d+) (%d+) (%d+) (%d+) ?(%d*) ?(%d*)(.*)')

  -- The dispatch. The letters are those of `letter` in scripts/limits.rs.
  local is_valid, open, update
  if letter == 'w' then is_valid, open, update = is_window, open_window, update_window
  elseif letter == 'b' then is_valid, open, update = is_bucket, open_bucket, update_bucket
  elseif letter == 'f' then is_valid, open, update = is_period, open_period, update_period
  elseif letter == 'c' then is_valid, open, update = is_slots, open_slots, update_slots
  elseif letter == 'x' or letter == 'p' then is_valid, open, update = is_block, open_block, update_block
  end

  local c = {
    quota = tonumber(quota), capacity = tonumber(capacity), window = tonumber(window), cost = tonumber(cost),
    charged_at = tonumber(charged_at), amount = tonumber(amount) or 0, terms = tonumber(terms) or 0,
    holders = holders, action = action, update = update, wait = 0, changed = false, spends = false,
  }
  -- An unreadable counter fails its own limit, and the others are still counted.
  local is_read, stored = pcall(read, key, action, is_valid)
  if is_read then
    open(c, stored, now)
    c.spends = c.wait == 0 and (action == 'spend' or action == 'shadow') and update ~= update_block
  else
    c.error = type(stored) == 'table' and stored.err or tostring(stored)
  end
  if action == 'spend' and c.wait ~= 0 then admitted = false end
  counters[i], spends = c, spends or c.spends
end

-- After the deadline, the proxy may have applied its failure policy to the request.
local deadline = tonumber(ARGV[#KEYS + 1])
if admitted and spends and deadline and now > deadline then return now end

-- Returns remaining and reset.
local function commit(key, c)
  local take, give = 0, 0
  if (admitted and c.spends) or c.action == 'renew' then take = c.cost
  elseif c.action == 'refund' then give = c.cost
  elseif c.action == 'settle' then take, give = math.max(0, c.amount - c.cost), math.max(0, c.cost - c.amount)
  end
  local spent, reset, ttl = c.update(c, take, give, now)
  -- A state that moved back with the clock is saved even on a refusal. Otherwise every later
  -- request would move it again, and time would stand still.
  if take > 0 or give > 0 or c.changed or c.action == 'reset' then
    if ttl > 0 then
      redis.call('SET', key, VERSION .. cmsgpack.pack(c.state), 'PX', string.format('%d', ttl))
    else
      redis.call('DEL', key)
    end
  end
  return math.max(0, c.capacity - spent), reset
end

local reply = { now }
for i, c in ipairs(counters) do
  local remaining, reset = c.error, 0
  if not c.error then remaining, reset = commit(KEYS[i], c) end
  reply[3 * i - 1], reply[3 * i], reply[3 * i + 1] = remaining, reset, c.wait
end
return reply
