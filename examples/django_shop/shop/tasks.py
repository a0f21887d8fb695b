from django.db import transaction
from django.tasks import task

import qtop
from shop.models import Order


@task(takes_context=True, priority=10)
def confirm(context, order_id):
    if not Order.objects.filter(id=order_id).update(confirmed_at_attempt=context.attempt):
        raise qtop.Fail(f"there is no order {order_id}")
    return {"confirmed": order_id}


@task(queue_name="reports")
async def count_orders():
    return await Order.objects.acount()


@task
@transaction.atomic
def cancel_unconfirmed():
    """A task may add others, in a transaction of its own."""
    Order.objects.filter(confirmed_at_attempt=None).delete()
    return count_orders.enqueue().id
