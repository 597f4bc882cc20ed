-- Concurrency, as in src/rate_limit/slots.rs. limits.lua describes the three functions. c.window is
-- the lease, and c.terms is the request's holder.
--
-- Stored: the time of the last write, and then the slots: holder, expiry, units, holder...

local function is_slots(stored) return #stored % 3 == 1 end

-- Nobody knows when a request will end, so this is what a refusal says.
local SLOT_WAIT_HINT = 1000

local function open_slots(c, stored, now)
  -- If the clock has stepped back, the leases move back with it.
  local ahead = math.max(0, (stored[1] or 0) - now)
  local slots, size, spent = { now }, 1, 0
  for i = 2, #stored, 3 do
    local holder, expires, units = stored[i], stored[i + 1] - ahead, stored[i + 2]
    if expires > now then
      slots[size + 1], slots[size + 2], slots[size + 3] = holder, expires, units
      if holder == c.terms then c.own = size + 1 end
      size, spent = size + 3, spent + units
    end
  end
  -- A holder that has its slot fits, so that a command may be sent twice.
  if spent + c.cost > c.capacity and not c.own then c.wait = SLOT_WAIT_HINT end
  c.state, c.changed = slots, ahead > 0
end

local function add_slot(slots, holder, expires, units)
  local size = #slots
  slots[size + 1], slots[size + 2], slots[size + 3] = holder, expires, units
end

-- A slot that has lapsed counts again, as its request is still running.
local function renew_slots(c, now)
  local old, slots, is_renewed = c.state, { now }, {}
  for holder in string.gmatch(c.holders, '%d+') do
    is_renewed[tonumber(holder)] = true
    add_slot(slots, tonumber(holder), now + c.window, c.cost)
  end
  for i = 2, #old, 3 do
    if not is_renewed[old[i]] then add_slot(slots, old[i], old[i + 1], old[i + 2]) end
  end
  return slots
end

local function update_slots(c, take, give, now)
  if c.action == 'renew' then
    c.state = renew_slots(c, now)
  elseif take + give > 0 then
    if c.own then
      for _ = 1, 3 do table.remove(c.state, c.own) end
    end
    if take > 0 then add_slot(c.state, c.terms, now + c.window, take) end
  end
  local slots = c.state
  local spent, last = 0, now
  for i = 2, #slots, 3 do
    spent, last = spent + slots[i + 2], math.max(last, slots[i + 1])
  end
  return spent, #slots > 1 and SLOT_WAIT_HINT or 0, last - now
end
