"""What a Django project does with its tasks. Run by `manage.py shell`, beside a real worker."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.tasks import TaskResultStatus, default_task_backend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.safestring import mark_safe
from shop.models import Order
from shop.tasks import cancel_unconfirmed, confirm, count_orders

import qtop


def finished(result):
    default_task_backend.engine.wait(result.id, 30)
    result.refresh()
    return result


def raises(kind, call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except kind:
        return True


def place_order():
    order = Order.objects.create(email="a@example.com")
    return order, confirm.enqueue(order.id)


def before_the_restart():
    signalled = []
    task_enqueued.connect(lambda task_result, **_: signalled.append(task_result.id), weak=False)
    with suppress(KeyError), transaction.atomic():
        _, lost = place_order()
        raise KeyError
    assert raises(TaskResultDoesNotExist, confirm.get_result, lost.id)
    with transaction.atomic():
        order, result = place_order()
        result.refresh()
    assert (result.status, result.attempts, signalled) == ("READY", 0, [lost.id, result.id])
    assert finished(result).return_value == {"confirmed": order.id}
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    assert (result.attempts, Order.objects.get().confirmed_at_attempt, result.errors) == (1, 1, [])
    assert finished(asyncio.run(count_orders.aenqueue())).return_value == 1
    assert (
        finished(count_orders.get_result(finished(cancel_unconfirmed.enqueue()).return_value)).return_value
        == 1
    )

    failed = finished(confirm.enqueue(order_id=mark_safe("0")))
    (error,) = failed.errors
    assert (failed.status, error.exception_class) == (TaskResultStatus.FAILED, qtop.Fail)
    assert error.traceback.startswith("Traceback") and "there is no order 0" in error.traceback

    when = (timezone.now() + timedelta(days=1)).replace(microsecond=0)
    later = confirm.get_result(confirm.using(run_after=when, priority=-5, queue_name="reports").enqueue(1).id)
    assert (later.task.run_after, later.task.priority, later.task.queue_name) == (when, -5, "reports")
    assert (later.status, later.args, later.started_at) == ("READY", [1], None)

    assert raises(TaskResultMismatch, count_orders.get_result, result.id)
    assert all(raises(TaskResultDoesNotExist, confirm.get_result, each) for each in ("999", "x", "9" * 30))
    assert raises(InvalidTask, confirm.using, queue_name="other")
    assert raises(TypeError, confirm.enqueue, timezone.now())


def after_the_restart():
    results = [place_order()[1], count_orders.enqueue()]
    assert [(finished(each).status, each.attempts) for each in results] == [("SUCCESSFUL", 1)] * 2
