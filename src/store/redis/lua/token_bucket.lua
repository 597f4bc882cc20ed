-- The token bucket, as in src/rate_limit/bucket.rs. limits.lua describes the three functions.
--
-- Stored: time, debt, window, quota. The debt is the missing tokens times the window. Each
-- millisecond repays `quota` of it, so nothing is rounded.

local function is_bucket(stored) return #stored == 4 and stored[3] ~= 0 end

local function open_bucket(c, stored, now)
  local at, debt, window = stored[1] or now, stored[2] or 0, stored[3] or c.window
  -- Requests with several quotas may share a bucket. It refills at the faster of this request's
  -- rate and the last charge's.
  local quota = math.max(stored[4] or 0, c.quota)
  -- A changed window keeps the number of missing tokens.
  if window ~= c.window then debt = math.ceil(debt / window) * c.window end
  -- Lua's numbers are doubles. Sums stay exact while the debt is at most 2^52.
  debt = math.max(0, math.min(debt, 2 ^ 52) - math.max(0, now - at) * quota)
  c.wait = math.ceil(math.max(0, debt - (c.capacity - c.cost) * c.window) / quota)
  c.state, c.changed = { now, debt, c.window, quota }, at > now
end

local function update_bucket(c, take, give, now)
  local debt, quota = c.state[2], c.state[4]
  if take > 0 then
    debt, quota = math.min(debt + take * c.window, 2 ^ 52), c.quota
  elseif c.action == 'settle' then
    -- Units that were reserved and never used come back in full, however late.
    debt = math.max(0, debt - give * c.window)
  elseif give > 0 then
    -- What has refilled since the charge may have been this very charge, so it is not given twice.
    local left = math.max(0, give * c.window - math.max(0, now - c.charged_at) * quota)
    debt = math.max(0, debt - left)
  end
  c.state[2], c.state[4] = debt, quota
  local until_full = math.ceil(debt / quota)
  return math.ceil(debt / c.window), until_full, until_full
end
