-- A ban or a pause, as in src/rate_limit/block.rs. limits.lua describes the three functions. For a
-- ban, c.terms is its length, and the strikes are a sliding window with c's quota.
--
-- Stored: the strikes as that window's log, then a time and what was left of the block at that time.

local function is_block(stored) return #stored % 2 == 0 end

local function open_block(c, stored, now)
  local left = table.remove(stored) or 0
  local at = table.remove(stored) or now
  open_window(c, stored, now)
  c.wait, c.changed = math.max(0, left - math.max(0, now - at)), c.changed or at > now
end

local function update_block(c, _, _, now)
  local left, is_strike = c.wait, c.action == 'strike' and c.wait == 0
  local strikes, _, ttl = update_window(c, is_strike and 1 or 0, 0, now)
  if is_strike and strikes >= c.quota then
    left, strikes, ttl, c.state = c.terms, 0, 0, {}
  elseif c.action == 'pause' then
    left = math.max(left, c.amount)
  end
  c.changed = c.changed or is_strike or c.action == 'pause'
  local size = #c.state
  c.state[size + 1], c.state[size + 2] = now, left
  return strikes, left, math.max(left, ttl)
end
