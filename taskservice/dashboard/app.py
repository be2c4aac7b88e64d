"""The ASGI application: its routes, and the pages for what can go wrong."""

from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Match, Mount
from starlette.staticfiles import StaticFiles

from ..errors import EncryptionError, SchemaError, ServiceClosed, StoreError, UnknownTask
from ..metrics import Collector, health_of
from ..repository.starts import MayStillStart
from ..runtime.logs import log
from ..service import TaskService, operations
from ..timing.times import to_datetime
from .actions import Actions
from .audit_pages import AuditPages
from .guard import Guard
from .json_api.errors import EXPECTED, ApiError, error_response, is_api
from .json_api.routes import api_routes
from .new_task import NewTask
from .node_pages import NodePages
from .pages import Pages
from .rendering import problem
from .roles import OPERATORS, PUBLIC, VIEWERS, RouteFor, why_refused
from .sessions import Sessions
from .sign_in import SignIn
from .slices import Slices
from .step_pages import StepPages
from .task_pages import TaskPages
from .tokens import Tokens, TokenTable


def create_app(
    service: TaskService, *, token: str | None = None, tokens: TokenTable | None = None, read_only: bool = False
) -> Starlette:
    """The dashboard and the JSON API as an ASGI app, which may be mounted under any prefix.

    Args:
        service: Gives the store. It needs no handlers and need not be started.
        token: The secret of one operator, whose name is "operator". Default: none.
        tokens: `{name: (secret, role)}`. A "viewer" reads everything, a "producer" enqueues, sends signals and reads a
            job by its id, and an "operator" does anything. With no token at all, only loopback requests are served.
        read_only: Refuse every action, such as pause or retry. Default False. Payloads and errors are still shown.
    """
    known = Tokens(token, tokens, lambda: operations(service).now())
    return build_app(
        service, known, SignIn(known, Sessions(service, known.holders)) if known.holders else None, read_only
    )


def build_app(service: TaskService, tokens: Tokens, sign_in: SignIn | None, read_only: bool) -> Starlette:
    """A framework that has a login of its own gives no `sign_in`, and sets `HOSTS_VISITOR` in each request."""
    slices, collector = Slices(service), Collector(service, all_nodes=True)
    step_pages = StepPages(service, slices)
    pages, task_pages = Pages(service, slices), TaskPages(service, slices, step_pages)
    actions, new_task = Actions(service, pages.expire_totals), NewTask(service, pages.expire_totals)

    def metrics(request: Request) -> Response:
        return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)

    def health(request: Request) -> Response:
        verdict = health_of(service)
        # A load balancer has no token. It gets the verdict without the problems, which name tasks.
        details = {"problems": verdict.problems} if why_refused(request, VIEWERS) is None else {}
        return JSONResponse({"ok": verdict.ok} | details, 200 if verdict else 503)

    routes = [
        RouteFor(VIEWERS, "/", pages.overview),
        RouteFor(VIEWERS, "/tasks", pages.tasks),
        RouteFor(VIEWERS, "/task", task_pages.task),
        RouteFor(VIEWERS, "/slice", task_pages.slice),
        RouteFor(VIEWERS, "/step", step_pages.step),
        RouteFor(VIEWERS, "/signals", step_pages.signals),
        RouteFor(VIEWERS, "/go", task_pages.go),
        RouteFor(VIEWERS, "/related", task_pages.related),
        RouteFor(VIEWERS, "/queues", pages.queues),
        RouteFor(VIEWERS, "/queue", pages.queue),
        RouteFor(VIEWERS, "/jobs", pages.jobs),
        RouteFor(VIEWERS, "/nodes", NodePages(service).nodes),
        RouteFor(VIEWERS, "/audit", AuditPages(service).audit),
        RouteFor(OPERATORS, "/new", new_task.page, "GET", "POST"),
        RouteFor(OPERATORS, "/actions/{name}", actions.perform, "POST"),
        RouteFor(VIEWERS, "/metrics", metrics),
        RouteFor(PUBLIC, "/health", health),
        *api_routes(service),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    if sign_in:
        routes.append(RouteFor(PUBLIC, "/sign-in", sign_in.sign_in, "GET", "POST"))
        routes.append(RouteFor(PUBLIC, "/sign-out", sign_in.sign_out, "POST"))
    handlers: dict[Any, Any] = dict.fromkeys(EXPECTED, _explain) | {Exception: _crashed}
    app = Starlette(routes=routes, middleware=[Middleware(Guard, tokens, sign_in)], exception_handlers=handlers)
    app.state.read_only, app.state.has_token = read_only, sign_in is not None
    app.state.payload_example = '{"customer": 42}'
    app.state.service = service
    app.state.clock = lambda: to_datetime(operations(service).now())
    return app


def _crashed(request: Request, error: Exception) -> Response:
    """Starlette raises the error again afterwards, so that the server logs it."""
    return error_response(error) if is_api(request) else PlainTextResponse("Internal Server Error", 500)


def _as_visitor_may_see(request: Request, error: Exception) -> Exception:
    """A store's error names the database's host and user, which a producer has no need to know."""
    if not isinstance(error, StoreError) or why_refused(request, VIEWERS) is None:
        return error
    log.warning("a producer's request has failed: %s", error)
    return ApiError("store_unavailable", "the store is away, and the server's log has the cause")


def _explain(request: Request, error: Exception) -> Response:
    if is_api(request):
        response = error_response(_as_visitor_may_see(request, error))
        if response.status_code == 405:  # the router names only the methods of a path's first route
            routes = [route for route in request.app.routes if route.matches(request.scope)[0] == Match.PARTIAL]
            response.headers["allow"] = ", ".join(sorted({method for route in routes for method in route.methods}))
        return response
    text = str(error)
    sentence = f"{text[:1].upper()}{text[1:].rstrip('.')}."
    if isinstance(error, EncryptionError) or (isinstance(error, SchemaError) and request.method == "POST"):
        return problem(request, 409, "That cannot be done", sentence)
    if isinstance(error, MayStillStart):
        return problem(request, 504, "A run may still start", sentence)
    if isinstance(error, StoreError | ServiceClosed):
        if request.method == "POST":
            sentence += " The action may or may not have applied; look before you repeat it."
        return problem(request, 503, "The store is away", sentence)
    if isinstance(error, UnknownTask):
        return problem(request, 404, "No such task", f"{sentence} Finished tasks are purged after a while.")
    if not isinstance(error, HTTPException):
        return problem(request, 400, "That cannot be done", sentence)
    if error.status_code == 404:
        return problem(request, 404, "No such page", "The dashboard has nothing at this address.")
    response = problem(request, error.status_code, "Request refused", error.detail)
    response.headers.update(error.headers or {})
    return response
