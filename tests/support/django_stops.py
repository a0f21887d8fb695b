"""Django tasks that have to be stopped. They note each `task_finished` in the journal."""

import asyncio
import os
import time
from pathlib import Path

from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_finished


def mark(*words):
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        journal.write(" ".join(map(str, words)) + "\n")


@task
def overruns():
    while True:
        time.sleep(0.02)


@task
async def waits():
    mark("start", "waits", os.getpid())
    await asyncio.sleep(300)


@receiver(task_finished)
def note(task_result, **_):
    for error in task_result.errors:
        mark("finished", task_result.id, error.exception_class_path)
