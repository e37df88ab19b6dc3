-- Gives the lock KEYS[1] to the token ARGV[1] for ARGV[2] milliseconds, if it is free. With a second
-- key, a value there makes the lock needless.
if KEYS[2] then
    local value = redis.call('GET', KEYS[2])
    if value then
        return {'loaded', value}
    end
end
if not redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) then
    if redis.call('GET', KEYS[1]) ~= ARGV[1] then
        return {'held', redis.call('PTTL', KEYS[1])}
    end
    -- An earlier attempt has got it, and its reply was lost.
    redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
local time = redis.call('TIME')
return {'granted', time[1] * 1000000 + time[2]}
