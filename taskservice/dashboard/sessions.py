"""The token, the sessions of browsers that have given it, and the limit on wrong guesses."""

import hmac
import math
import secrets
import threading
import time
from contextlib import suppress

import msgspec

from ..errors import ServiceClosed, StoreError
from ..presenting.cached_read import CachedRead
from ..repository.shared import decode_shared
from ..runtime.logs import log
from ..service import TaskService, operations
from ..timing.times import HOUR, SECOND

MOST_GUESSES, _GUESSES_COUNT_FOR = 10, 60 * SECOND
_MOST_ADDRESSES = 10_000
_SESSION_LASTS = 7 * 24 * HOUR
_SIGNED_OUT = "dashboard-signed-out"
_PATIENCE = 2.0
_RETRY_SECONDS = 1.0
# What a cookie is signed for. A receipt opens nothing: it says that its session has ended.
_SESSION, _RECEIPT = b"session ", b"receipt "
# In place of a session: all have ended that expire by this entry's time. It stands in for a damaged list.
_ALL_EARLIER = "*"

_decode = msgspec.json.Decoder(dict[str, int]).decode


class Throttled(Exception):
    def __init__(self, seconds: int) -> None:
        self.seconds = seconds


class Sessions:
    """A session is a signed cookie, so any process with the token accepts it. The store lists those that have ended."""

    def __init__(self, service: TaskService, token: str) -> None:
        if not isinstance(token, str):
            raise TypeError(f"token must be a str, not {type(token).__name__}")
        if not token.strip():
            raise ValueError("the token is empty: give a long random one, or none at all")
        self._service = service
        self._token = token.strip().encode()
        self._lock = threading.Lock()
        self._guesses: dict[str, dict[str, int]] = {}  # by address, when each wrong token was first tried
        self._ended: dict[str, int] = {}  # by session, when it would have expired
        self._unstored: dict[str, int] = {}  # those of them that the store has yet to take
        self._knows_list = False
        self._stored = CachedRead(lambda: self._store_ended({}))

    def is_token(self, given: bytes, address: str) -> bool:
        """Past the limit it raises `Throttled` even for the right token, or guessing could go on.

        The same wrong token counts once, so a scraper with an old one does not lock out others behind its proxy.
        """
        now = self._now()
        with self._lock:
            recent = {key: at for key, at in self._guesses.pop(address, {}).items() if at > now - _GUESSES_COUNT_FOR}
            is_throttled = len(recent) >= MOST_GUESSES
            is_right = not is_throttled and hmac.compare_digest(given, self._token)
            if not (is_throttled or is_right):
                recent.setdefault(self._signature(b"guess " + given), now)
            if recent:
                self._guesses[address] = recent
            if len(self._guesses) > _MOST_ADDRESSES:
                del self._guesses[next(iter(self._guesses))]
        if is_throttled:
            raise Throttled(math.ceil((min(recent.values()) + _GUESSES_COUNT_FOR - now) / SECOND))
        return is_right

    def begin(self) -> str:
        self._read_ended()
        expiry = max(self._now() + _SESSION_LASTS, self._ended.get(_ALL_EARLIER, 0) + 1)
        return self._signed(secrets.token_hex(12), expiry, _SESSION)

    def is_open(self, cookie: str) -> bool:
        """While the store is away it goes by the sign-outs that it knows, and raises if it has never read them."""
        if (session := self._verified(cookie, _SESSION)) is None:
            return False
        self._read_ended()
        id, expiry = session
        if id in self._ended or expiry <= self._ended.get(_ALL_EARLIER, 0):
            return False
        if not self._knows_list:
            raise StoreError("the list of sign-outs cannot be read, so your session cannot be checked")
        return True

    def end(self, cookie: str) -> str | None:
        """If the store is away, this returns a receipt for the browser, because that outlasts this process."""
        if (session := self._verified(cookie, _SESSION) or self._verified(cookie, _RECEIPT)) is None:
            return None
        ended = dict([session])
        self._remember(ended)
        try:
            self._store_ended(ended)
        except (StoreError, ServiceClosed) as error:
            with self._lock:
                was_idle, self._unstored = not self._unstored, self._unstored | ended
            if was_idle:
                log.warning("a sign-out is not stored yet, so only this process of the dashboard knows it: %s", error)
                threading.Thread(target=self._keep_storing, name="taskservice-sign-out", daemon=True).start()
            return self._signed(*session, _RECEIPT)
        return None

    def is_receipt(self, cookie: str) -> bool:
        return self._verified(cookie, _RECEIPT) is not None

    def _keep_storing(self) -> None:
        while not operations(self._service).is_closed:
            time.sleep(_RETRY_SECONDS)
            with suppress(StoreError, ServiceClosed):
                self._store_ended(pending := self._unstored)
                with self._lock:
                    self._unstored = {id: expiry for id, expiry in self._unstored.items() if id not in pending}
                    if not self._unstored:
                        return

    def _read_ended(self) -> None:
        with suppress(StoreError, ServiceClosed):
            self._stored.get(_PATIENCE)

    def _store_ended(self, more: dict[str, int]) -> None:
        """Take in the stored list, and add to it. If it is damaged, any session may have been on it, so all end."""

        def edit(value: bytes | None) -> bytes | None:
            all_ended = {_ALL_EARLIER: self._now() + _SESSION_LASTS}
            stored = decode_shared(value, _decode, dict[str, int](), damaged=all_ended)
            self._remember(stored)
            self._knows_list = True
            return msgspec.json.encode(self._unexpired(stored | more)) if more or stored is all_ended else value

        operations(self._service).edit_shared(_SIGNED_OUT, edit)

    def _signed(self, id: str, expiry: int, purpose: bytes) -> str:
        session = f"{id}.{expiry}"
        return f"{session}.{self._signature(purpose + session.encode())}"

    def _verified(self, cookie: str, purpose: bytes) -> tuple[str, int] | None:
        session, _, signature = cookie.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(purpose + session.encode()).encode()):
            return None
        id, _, expiry = session.partition(".")
        return (id, int(expiry)) if int(expiry) > self._now() else None

    def _remember(self, ended: dict[str, int]) -> None:
        with self._lock:
            self._ended = self._unexpired(self._ended | ended)

    def _unexpired(self, sessions: dict[str, int]) -> dict[str, int]:
        now = self._now()
        return {id: expiry for id, expiry in sessions.items() if expiry > now}

    def _signature(self, message: bytes) -> str:
        return hmac.new(self._token, message, "sha256").hexdigest()

    def _now(self) -> int:
        return operations(self._service).now()
