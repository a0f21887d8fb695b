"""A Celery app and a Dramatiq app. Run it with "celery" or "dramatiq", and then the tasks to send."""

import os
import sys
import time

URL = os.environ["AMQP_URL"]

if sys.argv[0].endswith("celery/__main__.py") or sys.argv[1] == "celery":
    from celery import Celery

    app = Celery(broker=URL)

    @app.task(name="add")
    def add(): ...

    def send(task):
        add.apply_async(countdown=3600 if task == "later" else None)
else:
    import dramatiq
    from dramatiq.brokers.rabbitmq import RabbitmqBroker

    dramatiq.set_broker(RabbitmqBroker(url=URL, confirm_delivery=True))

    @dramatiq.actor(queue_name="mail", max_retries=0)
    def mail(task):
        if task == "fail":
            raise ValueError("no")
        if task == "hang":
            time.sleep(3600)

    def send(task):
        mail.send_with_options(args=[task], delay=3600_000 if task == "later" else None)


if __name__ == "__main__":
    for task in sys.argv[2:]:
        send(task)
