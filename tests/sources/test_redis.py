"""What all systems on Redis share: the ways to reach it, detection, scanning and the server's own trouble."""

import socket
import subprocess
from contextlib import suppress

import pytest
import redis

from qtop.config import Settings
from qtop.errors import BadInput, Unavailable, Unsupported
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.health import server_info
from qtop.sources.support.redis.scanning import KeyScan
from qtop.sources.support.redis.urls import RedisUrl
from qtop.targets import resolve_target
from tests.support import eventually, free_port, program
from tests.support.redis_server import RedisServer


def add_queue(client, prefix="rq"):
    client.sadd(f"{prefix}:queues", f"{prefix}:queue:mail")


def choices(raised, server):
    return set(str(raised.value).partition("one: ")[2].replace(server.url, "").split(", "))


def target(address):
    return resolve_target(address, Settings())


@pytest.mark.parametrize(
    ("address", "wanted"),
    [
        ("redis://h", {"db": 0, "password": None, "tls": None}),
        ("redis://:p%40ss@h/3?health_check_interval=30&socket_timeout=5", {"db": 3, "password": "p@ss"}),
        ("celery+redis://u:p@ss@[::1]:7000/?db=2", {"db": 2, "user": "u", "password": "p@ss"}),
        ("unix://:pw@/run/redis.sock?db=1", {"db": 1, "socket": "/run/redis.sock", "password": "pw"}),
        ("redis+socket:///run/redis.sock?virtual_host=4", {"db": 4, "socket": "/run/redis.sock"}),
        (
            "sentinel://:pw@a:1/2;sentinel://:pw@b:2/2?master_name=m",
            {"db": 2, "master": "m", "password": "pw"},
        ),
        ("redis+sentinel://a,b:2/m/5", {"db": 5, "master": "m"}),
        ("redis-sentinel://a/1#m", {"db": 1, "master": "m"}),
    ],
)
def test_urls_are_read_as_other_clients_spell_them(address, wanted):
    url = RedisUrl.of(target(address), {})
    assert {name: getattr(url, name) for name in wanted} == wanted


def test_a_misspelt_option_is_named_and_certificates_are_checked_unless_the_url_says_not():
    with pytest.raises(BadInput, match="Did you mean 'prefix'"):
        RedisUrl.of(target("rq+redis://h?prefx=a"), {"prefix": "rq"})
    checks = [RedisUrl.of(target(f"rediss://h{query}"), {}).tls for query in ("", "?ssl_cert_reqs=CERT_NONE")]
    assert [(each["ssl_cert_reqs"], each["ssl_check_hostname"]) for each in checks] == [
        ("required", True),
        ("none", False),
    ]


def test_a_unix_socket_and_another_database(stack, tmp_path_factory, watch):
    folder = tmp_path_factory.mktemp("s")
    server = stack.enter_context(RedisServer(folder, "--unixsocket", folder / "r.sock"))
    add_queue(redis.Redis("127.0.0.1", server.port, db=2))
    for address in (f"unix://{folder}/r.sock?db=2", f"rq+redis+socket://{folder}/r.sock?virtual_host=2"):
        assert watch(address).poll().queues[0].name == "mail"
    with pytest.raises(Unavailable, match="there are keys in 2"):
        watch(server.url).poll()


def test_sentinel_leads_to_the_master_also_after_a_failover(stack, tmp_path, watch):
    secured = ("--requirepass", "pw", "--masterauth", "pw", "--repl-diskless-sync-delay", 0)
    ports = free_port(), free_port(), free_port()
    first, second, sentinel = (redis.Redis("127.0.0.1", port, retry=None) for port in ports)

    def start(*arguments):
        command = [program("redis-server"), *arguments, "--bind", "127.0.0.1", "--dir", tmp_path]
        process = stack.enter_context(subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL))
        stack.callback(process.kill)
        return process

    def succeeds(call):
        with suppress(redis.RedisError, Unavailable):
            return call()

    master = start("--port", ports[0], *secured)
    start("--port", ports[1], "--replicaof", "127.0.0.1", ports[0], *secured)
    first, second = (redis.Redis("127.0.0.1", port, password="pw", retry=None) for port in ports[:2])
    eventually(lambda: succeeds(lambda: second.info()["master_link_status"] == "up"))
    add_queue(first)
    (tmp_path / "s.conf").write_text(
        f"sentinel monitor main 127.0.0.1 {ports[0]} 1\nsentinel auth-pass main pw\n"
    )
    start(tmp_path / "s.conf", "--sentinel", "--port", ports[2])
    eventually(lambda: succeeds(sentinel.ping))
    monitor = watch(f"sentinel://:pw@127.0.0.1:{free_port()}/0;sentinel://:pw@127.0.0.1:{ports[2]}/0")
    assert monitor.poll().queues[0].name == "mail"

    def has_failed_over():
        """On a busy machine Sentinel may give a failover up, so it is asked again."""
        if sentinel.sentinel_get_master_addr_by_name("main")[1] == ports[1]:
            return second.info()["role"] == "master"
        sentinel.execute_command("SENTINEL", "FAILOVER", "main")
        return False

    eventually(lambda: succeeds(lambda: second.exists("rq:queues") and has_failed_over()), 60)
    master.kill()
    second.rpush("rq:queue:mail", "a")
    eventually(lambda: succeeds(lambda: monitor.poll().queues[0].pending == 1))
    with pytest.raises(BadInput, match="It has: main"):
        watch(f"redis+sentinel://127.0.0.1:{ports[2]}/other").poll()
    with pytest.raises(Unavailable, match="sentinel://"):
        watch(f"redis://127.0.0.1:{ports[2]}").poll()


def test_a_cluster_names_the_remedy(stack, tmp_path, watch):
    server = stack.enter_context(
        RedisServer(tmp_path, "--cluster-enabled", "yes", "--cluster-port", free_port())
    )
    with pytest.raises(Unsupported, match="hash tag"):
        watch(server.target).poll()
    with pytest.raises(Unavailable, match="hash tag"):
        watch(server.url).poll()
    with pytest.raises(Unavailable, match="No such file"):
        watch(f"rq+unix://{tmp_path}/cluster.sock").poll()


def test_detection_finds_custom_prefixes_passes_over_lookalikes_and_never_picks_one_of_several(
    redis_server, watch
):
    client = redis_server.client
    client.mset({f"user:{number}:id": 1 for number in range(500)} | {"resque:stat:processed": 1})
    client.hset("page:home:meta", "title", "Home")
    client.sadd("resque:queues", "mail")
    client.sadd("queues", "printers")
    with pytest.raises(Unavailable, match="Found no"):
        watch(redis_server.url).poll()
    add_queue(client, "shop:jobs")
    assert watch(redis_server.url).poll().kind == "rq"
    client.sadd("app-_kombu.binding.celery", "x")
    client.zadd("dramatiq:__heartbeats__", {"a": 1})
    client.set("{my}:mail:stalled-check", 1)
    client.sadd("ns:queues", "mail")
    client.lpush("ns:queue:mail", '{"jid": "1"}')
    with pytest.raises(BadInput) as raised:
        watch(redis_server.url).poll()
    assert choices(raised, redis_server) == {
        "dramatiq+",
        "celery+?prefix=app-",
        "sidekiq+?prefix=ns",
        "bullmq+?prefix={my}",
        "rq+?prefix=shop:jobs",
    }
    assert watch(f"{redis_server.url}?prefix=shop:jobs").poll().kind == "rq"
    client.sadd("eu:_kombu.binding.celery", "celery\x06\x16\x06\x16celery")
    assert watch(f"{redis_server.url}?prefix=eu&socket_timeout=5").poll().queues[0].name == "celery"
    with pytest.raises(Unavailable, match=r"Check the prefix: .*RQ has \?prefix=shop:jobs"):
        watch(f"{redis_server.url}?prefix=shop").poll()


def test_a_large_database_is_scanned_once_and_hides_no_second_system(redis_server, watch, monkeypatch):
    monkeypatch.setattr("qtop.sources.systems.any_redis.search._ALWAYS_SCANNED_KEYS", 0)
    monkeypatch.setattr("qtop.sources.support.redis.scanning._QUICK_S", 0)
    monkeypatch.setattr("qtop.sources.support.redis.scanning._SHARE_OF_TIME", 1e-9)
    client = redis_server.client
    client.mset({f"cache:{number}": "" for number in range(5000)})
    client.hset("bull:mail:meta", "opts.maxLenEvents", 10)
    assert watch(redis_server.url).poll().queues[0].name == "mail"
    assert client.info("commandstats")["cmdstat_scan"]["calls"] == 2  # One pass, at 4,000 keys a call.

    add_queue(client)
    client.set("shop:pay:stalled-check", 1)
    client.client_setname("shop:cGF5:w:one")
    with pytest.raises(BadInput) as raised:
        watch(redis_server.url).poll()
    assert choices(raised, redis_server) == {"rq+", "bullmq+", "bullmq+?prefix=shop"}

    monkeypatch.setattr("qtop.sources.systems.any_redis.search.SCAN_LIMIT_S", 0)
    client.delete("bull:mail:meta", "shop:pay:stalled-check")
    assert watch(redis_server.url).poll().message.startswith("gave up searching this large database")
    assert watch(redis_server.target).poll().status == "ok"
    client.delete("rq:queues")
    with pytest.raises(Unavailable, match="gave up"):
        watch(redis_server.url).poll()


def test_a_refusal_is_remembered_but_a_busy_server_is_asked_again(redis_server):
    client, address = redis_server.client, redis_server.reader(redis_server.url)
    reader, admin = Redis(target(address)), Redis(target(redis_server.url))
    assert [reader.run_optional(("CLIENT", "LIST")) for _ in range(3)] == [None] * 3
    assert [entry["count"] for entry in client.acl_log()] == [1]

    admin.run([("CONFIG", "SET", "lua-time-limit", 1)])
    with socket.create_connection(("127.0.0.1", redis_server.port)) as script:
        script.sendall(b'EVAL "while true do end" 0\r\n')
        eventually(lambda: not server_info(admin))
        client.script_kill()
        eventually(lambda: server_info(admin))


def test_a_scan_finds_only_what_fits_and_notices_changes(redis_server):
    keys = ["a[1]*:x:meta", "a[1]*:y:id", "a[1]*:x:1", "a1:x:meta", "a[1]b:x:meta"]
    redis_server.client.mset(dict.fromkeys(keys, 1))
    scan = KeyScan(Redis(target(redis_server.url)), "*:meta", "*:id", prefix="a[1]*:")
    assert (scan.keys(), scan.is_complete) == (set(keys[:2]), True)
    redis_server.client.delete(keys[1])
    eventually(lambda: scan.keys() == {keys[0]})


def test_a_redis_that_is_full_or_evicts_is_named(redis_server, watch):
    client, monitor = redis_server.client, watch(redis_server.target)
    client.mset({f"cache:{number}": "x" * 10_000 for number in range(500)})
    add_queue(client)
    assert monitor.poll().status == "ok"
    client.config_set("maxmemory", client.info()["used_memory"] - 200_000)
    snapshot = monitor.poll()
    assert snapshot.status == "critical" and "maxmemory, where it refuses jobs" in snapshot.message
    client.config_set("maxmemory-policy", "allkeys-lfu")
    eventually(lambda: client.info()["evicted_keys"])
    client.config_set("maxmemory", "100mb")
    add_queue(client)
    assert "jobs may be lost" in monitor.poll().message
