"""Who may see the dashboard, and which requests may change something."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import StoreError
from .rendering import page_path, problem
from .sessions import Throttled
from .sign_in import SignIn, throttled

# A payload of 256 KiB, percent-encoded, fits.
_MOST_BODY_BYTES = 1024 * 1024
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    name = host.strip().lower()
    return name == "localhost" or _is_loopback_address(name) is True


class Guard:
    def __init__(self, app: ASGIApp, sign_in: SignIn | None) -> None:
        self._app = app
        self._sign_in = sign_in

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        is_static = page_path(request).startswith("static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(
                    _HEADERS | {"cache-control": "no-cache" if is_static else "no-store"}
                )
            await send(message)

        refusal = None if is_static else await self._refusal(request)
        await (refusal or self._app)(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        sign_in, is_bearer, reads = self._sign_in, False, request.method in ("GET", "HEAD")
        if sign_in is None and not _is_local(request):
            detail = "Without a token the dashboard answers only on its own machine, at localhost or 127.0.0.1."
            return problem(request, 403, "This address needs a token", detail)
        length = request.headers.get("content-length", "0")
        fits = "transfer-encoding" not in request.headers and length.isdecimal() and int(length) <= _MOST_BODY_BYTES
        request.state.admitted = True
        if sign_in:
            try:
                is_bearer = sign_in.is_bearer(request)
            except Throttled as wait:
                return throttled(request, wait, {}, "")
            try:
                request.state.admitted = is_bearer or await sign_in.has_session(request)
            except StoreError as error:
                # A sign-out needs no open session, and must not be lost.
                if page_path(request) not in ("sign-in", "sign-out", "health"):
                    return problem(request, 503, "The store is away", f"Nothing was done: {error}.")
                request.state.admitted = page_path(request) == "sign-out"
            if not request.state.admitted and page_path(request) not in ("sign-in", "health"):
                return await sign_in.ask(request, keeps_form=not reads and fits and _is_own_form(request))
        if reads:
            return None
        if not (_is_same_origin(request) or is_bearer):
            detail = "The request did not come from one of the dashboard's own pages, so nothing was changed."
            return problem(request, 403, "Request refused", detail)
        if not fits:
            return problem(request, 413, "Request too large", "A form must state its length, which is 1 MiB at most.")
        return None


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
