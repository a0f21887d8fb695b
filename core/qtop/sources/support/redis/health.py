"""Trouble in a Redis server itself, by which it would lose or refuse jobs."""

from qtop.model import Alert
from qtop.sources.support import parsing
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.scanning import detection_scan

_NEARLY_FULL = 0.9
_FULL = 0.99


def server_info(redis: Redis) -> dict[str, str]:
    """Empty for a user who may not ask."""
    text = redis.run_optional(("INFO",))
    lines = (line.partition(":") for line in text.splitlines()) if isinstance(text, str) else ()
    return {name: value for name, _, value in lines}


def server_alerts(redis: Redis) -> list[Alert]:
    info, alerts = server_info(redis), []
    limit, evicted = parsing.count(info.get("maxmemory")), parsing.count(info.get("evicted_keys"))
    used = (parsing.count(info.get("used_memory")) or 0) - (
        parsing.count(info.get("mem_not_counted_for_evict")) or 0
    )
    policy, share = info.get("maxmemory_policy", ""), used / limit if limit else 0
    if limit and evicted and policy.startswith("allkeys"):
        message = f"Redis has evicted {evicted:,} keys under {policy}, so jobs may be lost; set noeviction"
        alerts.append(Alert("store", "warning", None, message))
    elif share >= _NEARLY_FULL:
        refuses = policy == "noeviction"
        message = (
            f"Redis is at {share:.0%} of maxmemory, where it {'refuses jobs' if refuses else 'evicts keys'}"
        )
        alerts.append(Alert("store", "critical" if refuses and share >= _FULL else "warning", None, message))
    if info.get("master_link_status") == "down":
        alerts.append(Alert("store", "critical", None, "this Redis is a replica that has lost its master"))
    if info.get("cluster_enabled") == "1" and "{" not in redis.options.get("prefix", ""):
        alerts.append(
            Alert("store", "warning", None, "this is one node of a cluster; others' queues are not shown")
        )
    if (scan := detection_scan(redis)) and not scan.is_complete:
        explicit = f"{redis.target.kind}+ before the target"
        message = f"gave up searching this large database for other queue systems; put {explicit}"
        alerts.append(Alert("store", "warning", None, message))
    return alerts
