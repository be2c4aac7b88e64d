"""A shop on FastAPI that is also a node. It needs `fastapi`, and taskservice's `dashboard` extra.

    uvicorn examples.web:app
    curl localhost:8000/orders --json '{"email": "ada@example.com", "total": "19.90"}'
    curl localhost:8000/orders/ID
    curl localhost:8000/orders/ID/shipped --json '{"tracking": "X1"}'

An order is stored with its job in one transaction. The job's steps reserve the goods, charge exactly once, send a
receipt and wait for the carrier's webhook. If that takes over CARRIER_SECONDS, three days by default, it is refunded.
DATABASE_URL may name a PostgreSQL database, as postgresql+psycopg://... The default is the SQLite file shop.db.
The dashboard is at /dashboard/. Set DASHBOARD_TOKEN to reach it from another machine.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, TextIO
from uuid import UUID, uuid4

from fastapi import FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy import Column, Integer, MetaData, String, Table, Uuid, create_engine, exc, select

from taskservice import Fail, Rate, Retry, Run, Snooze, StepFailed, StoreError, TaskService, UnknownTask, current_run
from taskservice.dashboard import create_app

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite:///shop.db")
CARD_LIMIT = Decimal(1000)
CARRIER_TIMEOUT = float(os.environ.get("CARRIER_SECONDS", timedelta(days=3).total_seconds()))

log = logging.getLogger("shop")
engine = create_engine(DATABASE_URL)
tables = MetaData()
orders = Table(
    "orders", tables, Column("id", Uuid, primary_key=True), Column("email", String), Column("cents", Integer)
)
# These have no unique key: `succeed_in` alone keeps a second row out. A negative row undoes a positive one.
reservations = Table("reservations", tables, Column("order_id", Uuid, index=True), Column("parcels", Integer))
charges = Table("charges", tables, Column("order_id", Uuid, index=True), Column("cents", Integer))

service = TaskService(DATABASE_URL)
service.queue("orders", retry=Retry(5, wait=2), max_concurrency=4)
service.queue("mail", retry=Retry(3, wait=30), rate_limit=Rate(10, per=1))
shared: dict[str, TextIO] = {}


class Order(BaseModel):
    email: str = Field(max_length=254, pattern=r"^[^@\s]+@[^@\s]+$")
    total: Decimal = Field(gt=0, le=1_000_000, decimal_places=2)


class Parcel(BaseModel):
    tracking: str = Field(pattern=r"^[A-Za-z0-9-]{1,64}$")


@service.lifespan
def outbox() -> Iterator[None]:
    """A file stands in for the connection to a mail server."""
    with open("outbox.txt", "a", encoding="utf-8", buffering=1) as shared["outbox"]:
        yield


@service.around
def report_errors(run: Run) -> Iterator[None]:
    try:
        yield
    except Snooze:
        raise
    except Exception as error:
        log.error("%s failed at attempt %d: %s", run.task.id, run.attempt, error)
        raise


def reserve(order_id: UUID, parcels: int) -> None:
    with engine.begin() as connection:  # the row and the step's success, or neither
        connection.execute(reservations.insert().values(order_id=order_id, parcels=parcels))
        current_run().succeed_in(connection)


def charge(order_id: UUID, total: Decimal) -> None:
    if total > CARD_LIMIT:
        raise Fail("the card was declined")
    with engine.begin() as connection:
        connection.execute(charges.insert().values(order_id=order_id, cents=int(total * 100)))
        current_run().succeed_in(connection)


@service.job(name="fulfil", queue="orders")
def fulfil(order_id: UUID, order: Order) -> str:
    """It starts from the top after each wait or crash, and the steps that have finished return at once."""
    run = current_run()
    run.step("reserve", reserve, order_id, 1)
    try:
        run.step("charge", charge, order_id, order.total)
    except StepFailed:
        run.step("release", reserve, order_id, -1)
        raise
    # A receipt that cannot be sent stays in the failed list, and the order goes on.
    run.call("receipt", send_receipt.task(order_id, order), return_exceptions=True)
    try:
        return str(run.receive("shipped", timeout=CARRIER_TIMEOUT)["tracking"])
    except TimeoutError:
        run.step("refund", charge, order_id, -order.total)
        run.step("release", reserve, order_id, -1)
        raise Fail("the carrier never confirmed") from None


@service.job(name="send_receipt", queue="mail")
async def send_receipt(order_id: UUID, order: Order) -> None:
    """It runs on the application's event loop. Mail is outside the database, so a crash may repeat it."""
    await asyncio.to_thread(shared["outbox"].write, f"To {order.email}: you paid {order.total:.2f} for {order_id}\n")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # These calls wait for the database, so they stay off the event loop.
    await asyncio.to_thread(tables.create_all, engine)
    await asyncio.to_thread(service.start, loop=asyncio.get_running_loop())
    yield
    await asyncio.to_thread(service.shutdown, timeout=20)
    engine.dispose()


app = FastAPI(lifespan=lifespan)
app.mount("/dashboard", create_app(service, token=os.environ.get("DASHBOARD_TOKEN")))


@app.post("/orders", status_code=202)
def place_order(order: Order, idempotency_key: Annotated[UUID | None, Header()] = None) -> dict[str, UUID]:
    """A client that sends the same Idempotency-Key again gets the first order, not a second one."""
    id = idempotency_key or uuid4()
    with suppress(exc.IntegrityError), engine.begin() as connection:  # the order and its job, or neither
        connection.execute(orders.insert().values(id=id, email=order.email, cents=int(order.total * 100)))
        fulfil.options(id=f"order-{id}", connection=connection).enqueue(id, order)
    return {"id": id}


@app.post("/orders/{id}/shipped", status_code=204)
def carrier_webhook(id: UUID, parcel: Parcel) -> None:
    """It may come before the job waits for it, or twice. A real shop would first check the carrier's signature."""
    try:
        is_open = service.send(f"order-{id}", "shipped", parcel.model_dump(), key=parcel.tracking)
    except UnknownTask:
        raise HTTPException(404, "no such order") from None
    if not is_open and ((job := service.get(f"order-{id}")) is None or job.result != parcel.tracking):
        raise HTTPException(409, "the order was closed without this parcel")


@app.get("/orders/{id}")
def order_status(id: UUID) -> dict[str, Any]:
    """A plain function, because `get` waits for the store. FastAPI runs it on a thread."""
    job = service.get(f"order-{id}")  # a finished job is deleted after the service's `retention`
    steps = {step.name: step.status for step in service.steps(f"order-{id}")} if job else {}
    with engine.connect() as connection:
        if connection.scalar(select(orders.c.id).where(orders.c.id == id)) is None:
            raise HTTPException(404, "no such order")
        paid = sum(connection.scalars(select(charges.c.cents).where(charges.c.order_id == id)))
    return {"cents_paid": paid, "status": job and job.status, "tracking": job and job.result, "steps": steps}


@app.exception_handler(StoreError)
@app.exception_handler(exc.OperationalError)
def database_is_away(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "try again shortly, with the same Idempotency-Key"}, 503)
