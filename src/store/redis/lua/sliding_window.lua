-- The sliding window, as in src/rate_limit/window.rs. limits.lua describes the three functions.
--
-- Stored: a log of charges, oldest first: time, units, time, units...

local function is_window(stored) return #stored % 2 == 0 end

-- Up to a quota of 100, each charge keeps its own time. Above that, the charges in one fiftieth of
-- the window share an entry, which bounds the log.
local function window_slot(c, at)
  if c.quota <= 100 then return at end
  return math.floor(at / math.max(1, math.floor(c.window / 50)))
end

local function open_window(c, stored, now)
  -- If the clock has stepped back, the log moves back with it.
  local ahead = math.max(0, (stored[#stored - 1] or 0) - now)
  local log, size, spent = {}, 0, 0
  for i = 1, #stored, 2 do
    local at, units = stored[i] - ahead, stored[i + 1]
    if now - at < c.window then
      log[size + 1], log[size + 2] = at, units
      size, spent = size + 2, spent + units
    end
  end
  -- The request fits once enough of the oldest charges have left the window.
  local excess, i = spent + c.cost - c.capacity, 1
  while excess > 0 do
    c.wait = log[i] + c.window - now
    excess, i = excess - log[i + 1], i + 2
  end
  c.state, c.spent, c.changed = log, spent, ahead > 0
end

local function update_window(c, take, give, now)
  local log, charged_at = c.state, c.charged_at
  if take > 0 then
    if #log == 0 or window_slot(c, log[#log - 1]) ~= window_slot(c, now) then
      log[#log + 1] = now
      log[#log + 1] = 0
    end
    -- A shared entry takes the time of its latest charge, so no unit is freed early.
    local units = math.min(take, 2 ^ 32 - 1 - log[#log])
    log[#log - 1], log[#log], c.spent = now, log[#log] + units, c.spent + units
  elseif give > 0 then
    -- Only the entry that holds the charge gives it back. Once that has expired, nothing does.
    local i = 1
    while log[i] and log[i] < charged_at do i = i + 2 end
    if log[i] and window_slot(c, log[i]) == window_slot(c, charged_at) then
      local units = math.min(give, log[i + 1])
      log[i + 1], c.spent = log[i + 1] - units, c.spent - units
      if log[i + 1] == 0 then
        table.remove(log, i)
        table.remove(log, i)
      end
    end
  end
  if #log == 0 then return 0, 0, 0 end
  return c.spent, log[1] + c.window - now, log[#log - 1] + c.window - now
end
