"""What the Python applications share. Each answers commands, which are lines of JSON, with a line."""

import asyncio
import json
import os
import sys
from pathlib import Path

URL = os.environ["DATABASE_URL"]


def handle(payload):
    """Whether the job should hang."""
    if payload.get("fail") and not Path("fixed").exists():
        raise ValueError(f"no invoice {payload['item']} for {payload['password']}")
    with Path("ran").open("a") as ran:
        print(json.dumps(payload), file=ran)
    return payload.get("hang")


async def perform(payload):
    if handle(payload):
        await asyncio.sleep(600)


async def obey(**commands):
    running = []
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = json.loads(line)
        if name == "work":
            running.append(asyncio.create_task(commands[name]()))
        print(json.dumps(None if name == "work" else await commands[name](*arguments)), flush=True)
    os._exit(0)
