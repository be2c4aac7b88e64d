"""Who is asking, and whether they may. Every request passes through here."""

from base64 import b64decode
from contextlib import nullcontext
from ipaddress import ip_address
from typing import Literal
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import StoreError
from ..service.actors import acting_as
from .json_api.errors import ApiError, Code, error_response, is_api
from .json_api.inputs import MOST_BODY_BYTES
from .rendering import problem
from .roles import EVERY_ROLE, OPERATORS, PRODUCERS, PUBLIC, VIEWERS, Roles, RouteFor, Visitor, why_refused
from .sign_in import SignIn, peer, throttled
from .tokens import Throttled, Tokens

# A framework that has a login of its own sets this key of the scope to its `Visitor`, or to None for a stranger.
HOSTS_VISITOR = "taskservice.visitor"

# How a visitor is known: by what a browser never adds to a request by itself ("token"), by what it may add ("basic"
# and "cookie"), or by nothing but the address ("local").
_Proof = Literal["token", "basic", "cookie", "local"]
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    name = host.strip().lower()
    return name == "localhost" or _is_loopback_address(name) is True


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens, sign_in: SignIn | None) -> None:
        self._app = app
        self._tokens = tokens
        self._sign_in = sign_in

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        request.state.visitor = None
        route = _route(scope)
        is_static = isinstance(route, Mount) and isinstance(route.app, StaticFiles)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(
                    _HEADERS | {"cache-control": "no-cache" if is_static else "no-store"}
                )
            await send(message)

        refusal = None if is_static else await self._refusal(request, route)
        visitor = request.state.visitor
        with acting_as(visitor.name) if visitor and visitor.name else nullcontext():
            await (refusal or self._app)(scope, receive, send_with_headers)

    async def _refusal(self, request: Request, route: BaseRoute | None) -> Response | None:
        if not (self._tokens.holders or HOSTS_VISITOR in request.scope or _is_local(request)):
            detail = "Without a token the dashboard answers only on its own machine, at localhost or 127.0.0.1."
            return _refuse(request, "forbidden", "This address needs a token", detail)
        roles, reads = _roles(request, route), request.method in ("GET", "HEAD")
        proof: _Proof = "cookie"
        try:
            request.state.visitor, proof = await self._identify(request, route)
        except Throttled as wait:
            return error_response(wait) if is_api(request) else throttled(request, wait, {}, "")
        except StoreError as error:
            if roles is not PUBLIC:  # a sign-out needs no open session, and must not be lost
                return _refuse(request, "store_unavailable", "The store is away", f"Nothing was done: {error}.")
        if roles is not PUBLIC:
            if request.state.visitor is None:
                if is_api(request) or self._sign_in is None:
                    return _ask_for_token(route)
                return await self._sign_in.ask(request, not reads and _fits(request) and _is_own_form(request))
            if reason := why_refused(request, roles):
                return _refuse(request, "forbidden", "Request refused", reason)
        if _may_be_forged(request, proof, reads):
            detail = "The request did not come from one of the dashboard's own pages, so nothing was changed."
            return _refuse(request, "forbidden", "Request refused", detail)
        if not (reads or is_api(request) or _fits(request)):  # the API counts a body as it arrives
            return problem(request, 413, "Request too large", "A form must state its length, which is 1 MiB at most.")
        return None

    async def _identify(self, request: Request, route: BaseRoute | None) -> tuple[Visitor | None, _Proof]:
        if self._tokens.holders and (found := self._token_holder(request, route)):
            return found
        if HOSTS_VISITOR in request.scope:
            return request.scope[HOSTS_VISITOR], "cookie"
        if self._sign_in:
            return await self._sign_in.visitor(request), "cookie"
        return None if self._tokens.holders else Visitor(None, "operator"), "local"

    def _token_holder(self, request: Request, route: BaseRoute | None) -> tuple[Visitor, _Proof] | None:
        scheme, _, value = request.headers.get("authorization", "").partition(" ")
        given, address = value.encode("latin-1").strip(), peer(request)
        if scheme.lower() == "bearer" and (visitor := self._tokens.holder(given, address)):
            return visitor, "token"
        if (
            scheme.lower() == "basic"
            and is_api(request)
            and (visitor := self._tokens.holder(_password(given), address))
        ):
            return visitor, "basic"
        if isinstance(route, RouteFor) and route.signed and (signature := request.query_params.get("signature")):
            message = route.signed(Request({**request.scope, **route.matches(request.scope)[1]}))
            if visitor := self._tokens.holder(signature.strip().lower().encode(), address, message):
                # Whoever is given a signed address may only send that signal, even if an operator has signed it.
                return visitor._replace(role="producer") if visitor.role in PRODUCERS else visitor, "token"
        return None


def _route(scope: Scope) -> BaseRoute | None:
    """The route that the router is going to call. Without one, it answers with a redirect, 404 or 405."""
    return next((route for route in scope["app"].routes if route.matches(scope)[0] == Match.FULL), None)


def _roles(request: Request, route: BaseRoute | None) -> Roles | None:
    if route is None:
        return EVERY_ROLE if is_api(request) else VIEWERS
    return route.roles if isinstance(route, RouteFor) else OPERATORS


def _refuse(request: Request, code: Code, title: str, detail: str) -> Response:
    response = error_response(ApiError(code, detail))
    return response if is_api(request) else problem(request, response.status_code, title, detail)


def _ask_for_token(route: BaseRoute | None) -> Response:
    response = error_response(ApiError("unauthorized", "give a valid token, as `Authorization: Bearer SECRET`"))
    # Some senders of webhooks give their password only when asked. Elsewhere, asking would open a browser's dialog.
    is_webhook = isinstance(route, RouteFor) and route.signed
    response.headers["www-authenticate"] = 'Basic realm="taskservice", Bearer' if is_webhook else "Bearer"
    return response


def _password(credentials: bytes) -> bytes:
    try:
        return b64decode(credentials).partition(b":")[2].strip()
    except ValueError:
        return b""


def _may_be_forged(request: Request, proof: _Proof, reads: bool) -> bool:
    """Whether another site's page may have made the visitor's browser send it."""
    if proof == "token" or _is_same_origin(request):
        return False
    if not is_api(request):
        return not reads
    # A program sends neither header, and the value "none" means that a person typed the address.
    is_from_a_page = "origin" in request.headers or request.headers.get("sec-fetch-site", "none") != "none"
    return is_from_a_page or (proof == "cookie" and not reads)


def _fits(request: Request) -> bool:
    length = request.headers.get("content-length", "0")
    return "transfer-encoding" not in request.headers and length.isdecimal() and int(length) <= MOST_BODY_BYTES


def _is_own_form(request: Request) -> bool:
    return _is_same_origin(request) and request.headers.get("content-type") == "application/x-www-form-urlencoded"


def _is_local(request: Request) -> bool:
    """The Host header stops a page whose own name resolves to loopback; the peer, an app mounted on a public port."""
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
    except ValueError:
        return False
    return is_loopback(host) and (request.client is None or _is_loopback_address(request.client.host) is not False)


def _is_loopback_address(text: str) -> bool | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _is_same_origin(request: Request) -> bool:
    # Browsers send Sec-Fetch-Site only over HTTPS and to loopback, and Origin with every POST.
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    _, separator, origin = request.headers.get("origin", "").partition("://")
    return bool(separator) and origin.lower() == request.headers.get("host", "").lower()
