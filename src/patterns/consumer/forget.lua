-- Removes the consumers of the group ARGV[1] that have nothing pending, and have been idle for ARGV[2]
-- milliseconds or are called ARGV[3]. One that was only quiet is made again by its next read.
for _, report in ipairs(redis.call('XINFO', 'CONSUMERS', KEYS[1], ARGV[1])) do
    local consumer = {}
    for index = 1, #report, 2 do
        consumer[report[index]] = report[index + 1]
    end
    if consumer.pending == 0 and (consumer.idle >= tonumber(ARGV[2]) or consumer.name == ARGV[3]) then
        redis.call('XGROUP', 'DELCONSUMER', KEYS[1], ARGV[1], consumer.name)
    end
end
return 0
