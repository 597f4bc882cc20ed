-- The fixed window, as in src/rate_limit/period.rs and calendar.rs. limits.lua describes the three
-- functions. c.terms is the anchor.
--
-- Stored: the time of the first charge, the period's end, the units spent, the window.

local function is_period(stored) return #stored == 4 end

-- The days from the epoch to the first of a month. Months are numbered from January of the year 0.
local function first_day(month)
  -- A year that begins in March has its leap day last.
  local year, since_march = math.floor((month - 2) / 12), (month - 2) % 12
  local leap_days = math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
  return 365 * year + leap_days + math.floor((153 * since_march + 2) / 5) - 719468
end

local function period_end(window, anchor, now)
  local DAY, MONTH = 86400000, 2630016000
  if window % MONTH ~= 0 then return now + window - (now - anchor) % window end

  local function month_of(time)
    -- MONTH is a little longer than the mean, so this guess is never too late.
    local month = 1970 * 12 + math.floor(time / MONTH) - 1
    while first_day(month + 1) * DAY <= time do month = month + 1 end
    return month
  end
  local months, first, current = window / MONTH, month_of(anchor), month_of(now)
  local day = math.floor(anchor / DAY) - first_day(first)
  local function boundary(month)
    return math.min(first_day(month) + day, first_day(month + 1) - 1) * DAY + anchor % DAY
  end
  local latest = current - (current - first) % months
  if boundary(latest) > now then return boundary(latest) end
  return boundary(latest + months)
end

local function open_period(c, stored, now)
  if (stored[2] or 0) <= now then
    stored = { now, period_end(c.window, c.terms, now), 0, c.window }
  elseif stored[4] ~= c.window then
    stored[2], stored[4], c.changed = math.min(stored[2], period_end(c.window, c.terms, now)), c.window, true
  end
  if stored[3] + c.cost > c.capacity then c.wait = stored[2] - now end
  c.state = stored
end

local function update_period(c, take, give, now)
  local since, ends, spent = c.state[1], c.state[2], c.state[3]
  if take > 0 then
    spent = math.min(spent + take, 2 ^ 50)
  elseif c.charged_at >= since then
    spent = math.max(0, spent - give)
  end
  c.state[3] = spent
  -- The key outlives its period a little, in case the clock steps back.
  return spent, ends - now, spent > 0 and ends - now + math.min(c.window, 3600000) or 0
end
