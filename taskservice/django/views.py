"""A Django view in front of the dashboard's ASGI app. It works under WSGI and ASGI."""

import asyncio
from functools import lru_cache
from typing import Any

from asgiref.sync import async_to_sync
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpResponse
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS
from django.views.decorators.csrf import csrf_exempt
from starlette.types import ASGIApp, Message, Scope

from ..service import TaskService
from .backend import get_service
from .signed_out import ask_to_log_in

# Django has decided who may visit, so the app is shown a request from its own machine and its own pages.
_HOST = "localhost"
_REPLACED = ("host", "origin", "sec-fetch-site", "authorization", "content-length", "transfer-encoding")


@csrf_exempt  # the dashboard's forms hold no token of Django's; `_is_same_origin` protects them
@transaction.non_atomic_requests  # on SQLite, an action would wait for the request's own transaction
def dashboard(request: Any, page: str = "", backend: str = DEFAULT_TASK_BACKEND_ALIAS) -> Any:
    """Staff may look. Only superusers may act, since the dashboard can call any task with any arguments."""
    user = request.user
    if request.method not in ("GET", "HEAD") and not _is_same_origin(request):
        raise PermissionDenied("the request did not come from one of the dashboard's own pages")
    if not user.is_authenticated:
        return ask_to_log_in(request, page)
    if not (user.is_active and user.is_staff):
        raise PermissionDenied("the dashboard is for staff")
    app = _app(get_service(backend), not getattr(user, "is_superuser", False))
    return async_to_sync(_respond)(app, _scope(request, page), request.body)


@lru_cache(maxsize=16)
def _app(service: TaskService, read_only: bool) -> ASGIApp:
    from ..dashboard import create_app  # slow, and every management command loads the URLconf

    app = create_app(service, read_only=read_only)
    app.state.payload_example = '{"args": [42], "kwargs": {}}'
    return app


def _is_same_origin(request: Any) -> bool:
    # Browsers send Sec-Fetch-Site only over HTTPS and to loopback, and Origin with every POST.
    if site := request.headers.get("sec-fetch-site"):
        return bool(site == "same-origin")
    return bool(request.headers.get("origin", "").lower() == f"{request.scheme}://{request.get_host()}".lower())


def _scope(request: Any, page: str) -> Scope:
    headers = {name.lower(): value for name, value in request.headers.items() if name.lower() not in _REPLACED}
    headers |= {"host": _HOST, "sec-fetch-site": "same-origin", "content-length": str(len(request.body))}
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(page).rstrip("/"),
        "query_string": request.META.get("QUERY_STRING", "").encode("latin-1", "replace"),
        "headers": [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers.items()],
    }


async def _respond(app: ASGIApp, scope: Scope, body: bytes) -> Any:
    response = HttpResponse()
    incoming: asyncio.Queue[Message] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message: Message) -> None:
        if message["type"] != "http.response.start":
            response.write(message.get("body", b""))
            return
        response.status_code = message["status"]
        for raw_name, raw_value in message["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            if name == "set-cookie":
                response.cookies.load(value)
            else:
                response[name] = value.removeprefix(f"{scope['scheme']}://{_HOST}") if name == "location" else value

    await app(scope, incoming.get, send)
    return response
