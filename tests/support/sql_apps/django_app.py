import asyncio
import signal
import time
from datetime import timedelta
from urllib.parse import urlsplit

import django
from common import URL, handle, obey
from django.conf import settings
from django.core.management import call_command
from django.utils import timezone

url = urlsplit(URL)
database = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": URL,
    "OPTIONS": {"transaction_mode": "EXCLUSIVE", "timeout": 60},
}
if url.scheme:
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:]}
    database |= {"HOST": url.hostname, "PORT": url.port, "USER": url.username}
settings.configure(
    DATABASES={"default": database},
    INSTALLED_APPS=["django_tasks", "django_tasks_db"],
    TASKS={"default": {"BACKEND": "django_tasks_db.DatabaseBackend", "QUEUES": []}},
)
django.setup()
call_command("migrate", verbosity=0)
signal.signal = lambda *_: None  # The worker runs on a thread, which may set no handlers.

from django_tasks import task  # noqa: E402
from django_tasks_db.models import DBTaskResult  # noqa: E402


@task()
def send(**payload):
    if handle(payload):
        time.sleep(600)


def add(queue, payloads, options):
    run_after = timezone.now() + timedelta(seconds=options["delay"]) if options["delay"] else None
    for payload in payloads:
        send.using(queue_name=queue, run_after=run_after).enqueue(**payload)


def work():
    options = ["--queue-name=mail", "--interval=0.1", "--no-reload", "--no-startup-delay"]
    call_command("db_worker", *options, verbosity=0)


def counts():
    tasks = DBTaskResult.objects.filter(queue_name="mail")
    waiting = tasks.filter(status="READY").count()
    return {"waiting": waiting, "dead": tasks.failed().count(), "processed": tasks.successful().count()}


def on_thread(function):
    return lambda *arguments: asyncio.to_thread(function, *arguments)


asyncio.run(obey(add=on_thread(add), work=on_thread(work), counts=on_thread(counts)))
