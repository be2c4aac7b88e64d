"""A FastAPI application that is also a node. It needs `fastapi` and taskservice's `dashboard` extra.

    uvicorn examples.web:app
    curl localhost:8000/reports --json '{"text": "to be or not to be"}'
    curl localhost:8000/reports/ID

The dashboard is at /dashboard/. Set DASHBOARD_TOKEN to reach it from another machine.
Any number of uvicorn workers may run: each is a node, and they share the jobs.
"""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any
from uuid import UUID, uuid4

from fastapi import FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from taskservice import Retry, Run, StoreError, Task, TaskService
from taskservice.dashboard import create_app

service = TaskService()
service.queue("reports", retry=Retry(3, wait=5), max_concurrency=4)


@service.handler("count_words")
def count_words(run: Run) -> dict[str, int]:
    return dict(Counter(run.task.payload["text"].lower().split()).most_common(10))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Both calls wait for the store, so they stay off the event loop.
    await asyncio.to_thread(service.start)
    yield
    await asyncio.to_thread(service.shutdown, timeout=20)


app = FastAPI(lifespan=lifespan)
app.mount("/dashboard", create_app(service, token=os.environ.get("DASHBOARD_TOKEN")))


class Order(BaseModel):
    text: str = Field(max_length=20_000)


@app.post("/reports", status_code=202)
async def order_report(order: Order, idempotency_key: Annotated[UUID | None, Header()] = None) -> dict[str, UUID]:
    """A client that sends the same order and Idempotency-Key again gets the same job, not a second one."""
    id = idempotency_key or uuid4()
    await service.enqueue(Task("count_words", id=f"report-{id}", queue="reports", payload=order.model_dump()))
    return {"id": id}


@app.get("/reports/{id}")
def report_status(id: UUID) -> dict[str, Any]:
    """A plain function, because `get` waits for the store. FastAPI runs it on a thread."""
    state = service.get(f"report-{id}")
    if state is None:
        raise HTTPException(404, "no such report")
    return {"status": state.status, "attempts": state.attempts, "result": state.result}


@app.exception_handler(StoreError)
def store_is_away(request: Request, error: StoreError) -> JSONResponse:
    return JSONResponse({"detail": "try again shortly, with the same Idempotency-Key"}, 503)
