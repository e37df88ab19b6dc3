-- A leaky bucket. KEYS[1] holds how much of the burst is used, a space, and the microsecond of that.
-- Returns whether the cost is allowed, how much is left, and the microseconds until it would be.
local rate, period, burst, cost = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local used, at = 0, now
local stored = redis.call('GET', KEYS[1])
if stored then
    used, at = string.match(stored, '^(%S+) (%d+)$')
    used, at = tonumber(used), tonumber(at)
    if not used then
        return redis.error_reply('WRONGTYPE the key holds something other than a rate limit')
    end
    -- If the clock has gone back, nothing leaks until it has caught up or the key has expired.
    if now > at then
        used, at = math.max(0, used - (now - at) * rate / period), now
    end
end

local excess = used + cost - burst
if cost > 0 and excess > 0 then
    local wait = at - now + math.ceil(excess * period / rate) + 1
    local expiry = redis.call('PTTL', KEYS[1])
    if expiry >= 0 then
        wait = math.min(wait, (expiry + 2) * 1000)
    end
    return {0, math.max(0, math.floor(burst - used)), wait}
end
if cost > 0 then
    used = used + cost
    local life = math.ceil(used * period / rate / 1000) + 1
    redis.call('SET', KEYS[1], string.format('%.17g %.0f', used, at), 'PX', string.format('%.0f', life))
end
return {1, math.max(0, math.floor(burst - used)), 0}
