from django.db import transaction
from django.http import JsonResponse
from django.urls import path

from shop.models import Order
from shop.tasks import confirm


@transaction.atomic  # The order and its job are stored together, or neither is.
def place_order(request):
    order = Order.objects.create(email=request.POST["email"])
    return JsonResponse({"result": confirm.enqueue(order.id).id})


def order_status(request, result_id):
    return JsonResponse({"status": confirm.get_result(result_id).status})


urlpatterns = [path("orders", place_order), path("orders/<result_id>", order_status)]
