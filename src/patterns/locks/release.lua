-- Frees the lock KEYS[1] if the token ARGV[1] has it, and says so on the channel ARGV[2]. With a second
-- key, it first stores ARGV[3] there for ARGV[4] milliseconds.
if redis.pcall('GET', KEYS[1]) ~= ARGV[1] then
    return 0
end
if KEYS[2] then
    -- A value that someone has set during the load is the newer one.
    redis.call('SET', KEYS[2], ARGV[3], 'NX', 'PX', ARGV[4])
end
redis.call('DEL', KEYS[1])
-- Where an ACL denies this, waiters poll.
redis.pcall('PUBLISH', ARGV[2], '')
return 1
