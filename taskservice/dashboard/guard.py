"""Who may see the dashboard, and which requests may change something."""

import hmac
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .rendering import here, own_page, page_path, problem, redirect, render, root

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


class Token:
    """Browsers hold a cookie derived from the token; programs send the token itself, as a bearer."""

    def __init__(self, secret: str) -> None:
        if not isinstance(secret, str):
            raise TypeError(f"token must be a str, not {type(secret).__name__}")
        if not secret.strip():
            raise ValueError("the token is empty: give a long random one, or none at all")
        self._secret = secret.strip()
        self._session = hmac.new(self._secret.encode(), b"taskservice session", "sha256").hexdigest()

    def is_bearer(self, request: Request) -> bool:
        scheme, _, value = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(
            value.encode("latin-1").strip(), self._secret.encode()
        )

    def admits(self, request: Request) -> bool:
        cookie = request.cookies.get(_cookie_name(request), "")
        return self.is_bearer(request) or hmac.compare_digest(cookie.encode(), self._session.encode())

    async def sign_in(self, request: Request) -> Response:
        async with request.form(max_files=0) as form:
            given, back = str(form.get("token", "")).strip(), own_page(form.get("back"))
        if not hmac.compare_digest(given.encode(), self._secret.encode()):
            return _sign_in_page(request, back, wrong=True)
        response = redirect(request, back)
        secure = request.scope["scheme"] == "https"
        response.set_cookie(_cookie_name(request), self._session, path=root(request), secure=secure, httponly=True)
        return response

    async def sign_out(self, request: Request) -> Response:
        response = redirect(request, "")
        response.delete_cookie(_cookie_name(request), root(request))
        return response


class Guard:
    def __init__(self, app: ASGIApp, token: Token | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        is_static = page_path(request).startswith("static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(
                    _HEADERS | {"cache-control": "no-cache" if is_static else "no-store"}
                )
            await send(message)

        refusal = None if is_static else self._refusal(request)
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        token = self._token
        if token is None and not _is_local(request):
            detail = "Without a token the dashboard answers only on its own machine, at localhost or 127.0.0.1."
            return problem(request, 403, "This address needs a token", detail)
        if token and page_path(request) not in ("sign-in", "health") and not token.admits(request):
            return _sign_in_page(request, own_page(here(request)), wrong=False)
        if request.method in ("GET", "HEAD"):
            return None
        if not (_is_same_origin(request) or (token and token.is_bearer(request))):
            detail = "The request did not come from one of the dashboard's own pages, so nothing was changed."
            return problem(request, 403, "Request refused", detail)
        length = request.headers.get("content-length", "0")
        if "transfer-encoding" in request.headers or not length.isdecimal() or int(length) > _MOST_BODY_BYTES:
            return problem(request, 413, "Request too large", "A form must state its length, which is 1 MiB at most.")
        return None


def _sign_in_page(request: Request, back: str, wrong: bool) -> Response:
    response = render(request, "sign_in.html", 401, back=back, wrong=wrong)
    response.headers["www-authenticate"] = "Bearer"
    return response


def _cookie_name(request: Request) -> str:
    # Cookies ignore ports, and one host may serve a dashboard for each of several stores.
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"taskservice_session{port if port.isascii() and port.isdecimal() else ''}"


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
