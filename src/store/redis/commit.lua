-- Applies a batch if its checks hold, and returns whether they did. KEYS[1] is the index.
--
-- The arguments are the prefix of records, the new version, the number of checks and the number of
-- uploads. Three lists follow:
--   the checks, each a key and a version, which is empty if there must be no record;
--   the uploads, each a staged key, the command that gives its length, and that length;
--   the writes, each a kind, a key and an operand.
local prefix = ARGV[1]
local version = ARGV[2]
local first_upload = 5 + 2 * ARGV[3]
local first_write = first_upload + 3 * ARGV[4]

local function drop_uploads()
  for at = first_upload, first_write - 1, 3 do
    redis.call('DEL', ARGV[at])
  end
end

for at = 5, first_upload - 1, 2 do
  if (redis.call('HGET', prefix .. ARGV[at], 'version') or '') ~= ARGV[at + 1] then
    drop_uploads()
    return 0
  end
end

for at = first_upload, first_write - 1, 3 do
  if redis.call(ARGV[at + 1], ARGV[at]) ~= tonumber(ARGV[at + 2]) then
    drop_uploads()
    return redis.error_reply('ERR a part of the batch was lost before its commit')
  end
end

-- Redis that is out of memory refuses only a script's first write, and never a deletion. So the
-- index is written before a record's old value is deleted.
local function apply(writes, first)
  for at = first, #writes, 3 do
    local kind, key, operand = writes[at], writes[at + 1], writes[at + 2]
    local record = prefix .. key

    if kind == 'put' then
      redis.call('ZADD', KEYS[1], 0, key)
      redis.call('DEL', record)
      redis.call('HSET', record, 'version', version, 'size', #operand, 'value', operand)
    elseif kind == 'rename' then
      redis.call('ZADD', KEYS[1], 0, key)
      redis.call('RENAME', operand, record)
      redis.call('PERSIST', record)
    elseif kind == 'delete' then
      redis.call('ZREM', KEYS[1], key)
      redis.call('DEL', record)
    else
      apply(redis.call('LRANGE', operand, 0, -1), 1)
      redis.call('DEL', operand)
    end
  end
end

apply(ARGV, first_write)
return 1
