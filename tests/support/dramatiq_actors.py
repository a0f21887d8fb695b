"""Actors for a real Dramatiq. Run with a queue's names, it is a worker; with none, it runs its input."""

import json
import os
import sys
import threading
import time

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import Retries

# Without Prometheus, which 1.x would serve on every interface, and without maintenance, which is random.
broker = RedisBroker(url=os.environ["REDIS_URL"], middleware=[Retries()], maintenance_chance=0)
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name="mail")
def note(*args, **kwargs):
    broker.client.rpush("ran", json.dumps([args, kwargs]))


@dramatiq.actor(queue_name="pay", min_backoff=3_600_000)
def charge(*args, **kwargs):
    if not broker.client.get("mended"):
        raise OSError(f"gateway refused order {args[0]}")
    note(*args, **kwargs)


@dramatiq.actor(queue_name="mail")
def hang(number):
    broker.client.incr("hanging")
    threading.Event().wait()


@dramatiq.actor(queue_name="mail")
def relay():
    time.sleep(0.02)
    if not broker.client.get("enough"):
        relay.send()


if __name__ == "__main__":
    if queues := sys.argv[1:]:
        dramatiq.Worker(broker, queues=set(queues), worker_threads=2, worker_timeout=100).start()
        print(broker.broker_id, flush=True)
        threading.Event().wait()
    exec(sys.stdin.read())
