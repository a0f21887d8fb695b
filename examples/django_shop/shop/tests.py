from django.tasks import default_task_backend
from django.test import TestCase

from shop.models import Order
from shop.tasks import count_orders


class OrderTests(TestCase):
    def place_order(self):
        return self.client.post("/orders", {"email": "a@example.com"}).json()["result"]

    def test_an_order_waits_for_its_job(self):
        assert self.client.get(f"/orders/{self.place_order()}").json() == {"status": "READY"}

    def test_its_job_confirms_it(self):
        with default_task_backend.engine.testing() as queue:
            self.place_order()
            count = count_orders.enqueue()
            queue.run()
            count.refresh()
        assert (Order.objects.get().confirmed_at_attempt, count.return_value) == (1, 1)
