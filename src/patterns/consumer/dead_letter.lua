-- Moves the entry ARGV[3] to the stream KEYS[2], if it is still the consumer's. It is added there before
-- it is acknowledged here, so that a failure loses nothing.
local stream, group, consumer, id = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if not redis.call('XPENDING', stream, group, id, id, 1, consumer)[1] then
    return 0
end
local entry = redis.call('XRANGE', stream, id, id)[1]
if entry then
    local fields = entry[2]
    -- Lua can't pass a command many more arguments than this.
    if #fields > 7000 then
        fields = {'redial:fields', cjson.encode(fields)}
    end
    redis.call('XADD', KEYS[2], '*', 'redial:id', id, 'redial:group', group,
        'redial:deliveries', ARGV[4], 'redial:reason', ARGV[5], unpack(fields))
end
return redis.call('XACK', stream, group, id)
