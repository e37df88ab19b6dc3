-- Makes the entries from ARGV[5] on idle for ARGV[3] milliseconds, and takes ARGV[4] off their
-- deliveries. It leaves out those that are no longer the consumer's, and returns them.
local stream, group, consumer = KEYS[1], ARGV[1], ARGV[2]
local lost = {}
for index = 5, #ARGV do
    local id = ARGV[index]
    local pending = redis.call('XPENDING', stream, group, id, id, 1, consumer)[1]
    if pending then
        local deliveries = math.max(0, pending[4] - ARGV[4])
        redis.call('XCLAIM', stream, group, consumer, 0, id, 'IDLE', ARGV[3], 'RETRYCOUNT', deliveries, 'JUSTID')
    else
        lost[#lost + 1] = id
    end
end
return lost
