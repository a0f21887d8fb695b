"""A Celery application. Run as a program, it sends the tasks that each line of its input describes."""

import json
import os
import sys
import time
from pathlib import Path

from celery import Celery

app = Celery("shop")
app.conf.update(json.loads(os.environ["SHOP_SETTINGS"]))


@app.task(name="shop.touch")
def touch(path=None, **_):
    if path:
        Path(path).touch()


@app.task(name="shop.post")
def post():
    touch()


@app.task(name="shop.wait")
def wait(path):
    while not Path(path).exists():
        time.sleep(0.05)


@app.task(name="shop.wait_late", acks_late=True, time_limit=7200)
def wait_late(path):
    wait(path)


@app.task(name="shop.charge")
def charge(order, **_):
    raise ValueError(f"card declined for order {order}")


@app.task(name="shop.log_in")
def log_in(path, password):
    wait(path)
    raise PermissionError(f"refused bob using {password}")


@app.task(name="shop.flaky", bind=True)
def flaky(self):
    raise self.retry(exc=ConnectionError("gateway is down"), countdown=600)


if __name__ == "__main__":
    for line in sys.stdin:
        name, calls, options = json.loads(line)
        sent = [app.send_task(f"shop.{name}", args, **options).id for args in calls]
        print(json.dumps(sent), flush=True)
