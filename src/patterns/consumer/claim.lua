-- Gives the consumer ARGV[2] of the group ARGV[1] up to ARGV[4] entries that have been idle for ARGV[3]
-- milliseconds, from the id ARGV[5] on. Returns the id to go on after, if there may be more, and then
-- each entry with its fields and its deliveries.
local stream, group, consumer = KEYS[1], ARGV[1], ARGV[2]
local idle = redis.call('XPENDING', stream, group, 'IDLE', ARGV[3], ARGV[5], '+', ARGV[4])
local claimed = {}
for _, pending in ipairs(idle) do
    local id, deliveries = pending[1], pending[4] + 1
    local entry = redis.call('XRANGE', stream, id, id)[1]
    if entry then
        redis.call('XCLAIM', stream, group, consumer, 0, id, 'RETRYCOUNT', deliveries, 'JUSTID')
        claimed[#claimed + 1] = {id, entry[2], deliveries}
    else
        -- It has been deleted. Servers differ in what XCLAIM does with that.
        redis.call('XACK', stream, group, id)
    end
end
return {#idle == tonumber(ARGV[4]) and idle[#idle][1], claimed}
