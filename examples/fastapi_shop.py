"""A web app with a background task.

uvicorn fastapi_shop:app
qtop work fastapi_shop:engine --concurrency 100
"""

import asyncio
from decimal import Decimal
from uuid import UUID

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

import qtop

app = FastAPI()
engine = qtop.Engine("shop.db")


class Order(BaseModel):
    customer: UUID
    prices: list[Decimal]


class Invoice(BaseModel):
    total: Decimal


@engine.task(result=True, retries=5, retry_delay=10, backoff=2, lock="customer:{order.customer}")
async def bill(order: Order) -> Invoice:
    if not order.prices:
        raise qtop.Fail("the order is empty")
    for number, _ in enumerate(order.prices, 1):
        await asyncio.sleep(0.01)  # Here a shop would call its payment service.
        qtop.current_job().progress(number, len(order.prices), "items")
    return Invoice(total=sum(order.prices, Decimal(0)))


@app.post("/orders", status_code=202)
async def place_order(order: Order) -> dict[str, int]:
    return {"job": await bill.aenqueue(order)}


@app.get("/orders/{job_id}")
def order_status(job_id: int) -> dict[str, object]:
    try:
        job = engine.job(job_id)
    except qtop.NotFound:
        raise HTTPException(404) from None
    return {"state": job.state, "progress": job.progress, "invoice": job.result}
