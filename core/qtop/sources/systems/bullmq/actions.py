"""Retry, discard, pause and resume. Each is one script, which leaves what every version's workers expect."""

from collections.abc import Sequence

from qtop.errors import Refused
from qtop.sources.support.redis import Redis
from qtop.sources.systems.bullmq.keys import Counts
from qtop.text import cut

# ARGV: the start of the queue's keys, "bull" or "bullmq", and a job's id. KEYS: the queue's `meta`.
# A script that fails half way is not undone, so from Redis 7 on the permissions are checked first.
_PRELUDE = """
local base, is_bull, id = ARGV[1], ARGV[2] == 'bull', ARGV[3]
local meta, wait, paused, job = KEYS[1], base .. 'wait', base .. 'paused', base .. id
local writes = {}
local function write(...) writes[#writes + 1] = {...} end
local function exists(key) return redis.call('EXISTS', key) == 1 end
local function is_paused()
  if is_bull then return exists(base .. 'meta-paused') end
  return redis.call('HEXISTS', meta, 'paused') == 1
end
local function emit(...)
  if is_bull then return end
  local most = tonumber(redis.call('HGET', meta, 'opts.maxLenEvents')) or 10000
  write('XADD', base .. 'events', 'MAXLEN', '~', most, '*', 'event', ...)
end
local function wake_workers()
  if not is_bull then write('ZADD', base .. 'marker', 0, '0') end
end
local function commit(channel, message)
  for _, command in ipairs(writes) do
    if redis.acl_check_cmd and not redis.acl_check_cmd(unpack(command)) then
      return redis.error_reply('NOPERM this user may not run ' .. command[1] .. ' on ' .. command[2])
    end
  end
  for _, command in ipairs(writes) do redis.call(unpack(command)) end
  if is_bull and channel then redis.pcall('PUBLISH', base .. channel, message) end
  return 1
end
"""

# Up to version 5 a paused queue's jobs are in `paused`, which resuming renames over `wait`.
# Version 6 leaves them in `wait`. So the job joins the others, wherever they are.
_RETRY = """
local from = redis.call('ZSCORE', base .. 'failed', id) and 'failed' or 'delayed'
if not redis.call('ZSCORE', base .. from, id) or not exists(job) then return 0 end
if from == 'delayed' and redis.call('HEXISTS', job, 'failedReason') == 0 then return 0 end
local is_held = is_paused()
write('LPUSH', is_held and not exists(wait) and paused or wait, id)
write('ZREM', base .. from, id)
if from == 'delayed' then
  write('HSET', job, 'delay', 0)
else
  write('HDEL', job, 'finishedOn', 'processedOn', 'failedReason')
  if is_bull then write('HSET', job, 'retriedOn', ARGV[4]) end
end
if not is_held then wake_workers() end
emit('waiting', 'jobId', id, 'prev', from)
return commit('waiting@null', id)
"""

_DISCARD = """
if not redis.call('ZSCORE', base .. 'failed', id) or not exists(job) then return 0 end
write('ZREM', base .. 'failed', id)
local dedupe_id = redis.call('HGET', job, 'deid')
if dedupe_id and redis.call('GET', base .. 'de:' .. dedupe_id) == id then
  write('DEL', base .. 'de:' .. dedupe_id, base .. 'dn:' .. dedupe_id)
end
write('DEL', job, job .. ':logs')
emit('removed', 'jobId', id, 'prev', 'failed')
return commit()
"""

# Where both lists exist, the shorter is copied onto the longer. Those in `paused` are older, and run first.
_GATHER = """
local function gather(target)
  local in_wait, in_paused = redis.call('LLEN', wait), redis.call('LLEN', paused)
  local longer, shorter = paused, wait
  if in_wait > in_paused then longer, shorter = wait, paused end
  for from = 0, math.min(in_wait, in_paused) - 1, 1000 do
    if shorter == paused then
      write('RPUSH', wait, unpack(redis.call('LRANGE', paused, from, from + 999)))
    else
      local ids, reversed = redis.call('LRANGE', wait, -from - 1000, -from - 1), {}
      for i = #ids, 1, -1 do reversed[#reversed + 1] = ids[i] end
      write('LPUSH', paused, unpack(reversed))
    end
  end
  if exists(shorter) then write('DEL', shorter) end
  if longer ~= target and exists(longer) then write('RENAME', longer, target) end
end
"""

# Version 4's workers take whatever is in `wait`, paused or not.
_PAUSE = """
if is_paused() then return 0 end
write('HSET', meta, 'paused', 1)
if is_bull then write('SET', base .. 'meta-paused', 1) else write('DEL', base .. 'marker') end
gather(paused)
emit('paused')
return commit('paused', 'paused')
"""

_RESUME = """
if not is_paused() and not exists(paused) then return 0 end
gather(wait)
write('HDEL', meta, 'paused')
write('DEL', base .. 'meta-paused')
wake_workers()
emit('resumed')
return commit('resumed', 'resumed')
"""

_SCRIPTS = {
    "retry": _PRELUDE + _RETRY,
    "discard": _PRELUDE + _DISCARD,
    "pause": _PRELUDE + _GATHER + _PAUSE,
    "resume": _PRELUDE + _GATHER + _RESUME,
}
_KEYS_OF_A_PARENT = "dependencies", "processed", "failed", "unsuccessful"


def run_script(redis: Redis, action: str, subjects: Sequence[tuple[Counts, str]], now: float) -> int:
    """On each of these jobs, or with "" for an id, queues. Returns how many it changed."""
    script, now_ms = _SCRIPTS[action], int(now * 1000)
    return redis.run(
        [
            ("EVAL", script, 1, each.keys("meta"), each.keys(""), _library(each), job_id, now_ms)
            for each, job_id in subjects
        ]
    ).count(1)


def refuse_flows(redis: Redis, action: str, jobs: Sequence[tuple[Counts, str]]) -> None:
    """Each version mends a parent's dependencies in its own way."""
    replies = redis.run_groups(
        {
            each.keys.public_id(job_id): [
                ("HEXISTS", each.keys(job_id), "parentKey"),
                ("EXISTS", *(each.keys(f"{job_id}:{name}") for name in _KEYS_OF_A_PARENT)),
            ]
            for each, job_id in jobs
        }
    )
    for public_id, ties in replies.items():
        if any(ties):
            raise Refused(
                f"Job {cut(public_id, 200)} is part of a flow, so qtop cannot {action} it safely. "
                "Leave it out, or use BullMQ's own API."
            )


def _library(counts: Counts) -> str:
    return "bull" if counts.is_bull else "bullmq"
