"""The `Session` protocol over cassandra-driver: connecting on demand, and again when a connection has died."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import thread
from typing import Any

from cassandra import Unauthorized
from msgspec.structs import replace

from ...errors import StoreError
from ...runtime.forks import ForkAware
from ..migrations import ddl_refused
from ..protocols import Migration
from .bootstrap import Bootstrap, printed_migrations
from .config import Config
from .connection import Connection, Sent
from .cql import Request, Rows
from .datacenters import check_datacenter
from .driver import open_session, store_error

# Limits for one call. Threads share a socket to each server, so a renewal queues behind the bytes in flight.
_REQUESTS_IN_FLIGHT = 128
_BYTES_IN_FLIGHT = 4 * 1024 * 1024


class DriverSession(ForkAware):
    """Threads wait for each other only while there is no connection. A user's own session is never replaced."""

    def __init__(self, config: Config) -> None:
        self.description = config.description
        self.create_schema = config.create_schema
        self._config = config
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._last_failure: StoreError | None = None
        self._shards = 0
        self._contact_points = deque([config.contact_points])
        # Kept from the first connection, or a later one might begin at a server of another datacenter.
        self._datacenter = config.datacenter
        self._pid = os.getpid()
        self._retiring: list[tuple[threading.Timer, Connection]] = []
        self._inherited: list[Any] = []
        self.watch_forks()

    @property
    def shards(self) -> int:
        if not self._shards:
            self.connect()
        return self._shards

    def migrations(self) -> list[Migration]:
        return printed_migrations(self._config)

    def upgrade(self) -> None:
        connection = self._connected()
        try:
            Bootstrap(self._config, connection.session.cluster, connection.execute).upgrade()
        except Unauthorized as error:
            raise ddl_refused(error) from None
        except Exception as error:  # the driver's errors share no base class
            raise store_error(self._config, error) from None

    def connect(self) -> None:
        self._connected()

    def close(self) -> None:
        with self._lock:
            connections = self._release()
            for timer, _ in self._retiring:
                timer.cancel()
            self._retiring = []
        for connection in connections:
            connection.session.cluster.shutdown()

    def after_fork_in_child(self) -> None:
        # Closing the parent's connections here would close them there too.
        for connection in self._release():
            connection.session.is_shutdown = connection.session.cluster.is_shutdown = True
            self._inherited.append(connection)
            # After a fork from C, Python takes the driver's threads for alive, and would wait for them at exit.
            for worker in connection.session.cluster.executor._threads:  # noqa: SLF001
                thread._threads_queues.pop(worker, None)  # type: ignore[attr-defined]  # noqa: SLF001
        self._lock, self._retiring = threading.Lock(), []

    def timestamp(self) -> int:
        return int(self._connected().session.cluster.timestamp_generator())

    def run(self, requests: Sequence[Request]) -> list[Rows | StoreError]:
        connection = self._connected()
        answers: list[Rows | StoreError] = []
        in_flight: deque[tuple[Sent, int]] = deque()
        size_in_flight = 0
        failure = None
        for request in requests:
            size = _size(request)
            while in_flight and (len(in_flight) >= _REQUESTS_IN_FLIGHT or size_in_flight + size > _BYTES_IN_FLIGHT):
                oldest, freed = in_flight.popleft()
                size_in_flight -= freed
                answers.append(answer := connection.answer(oldest))
                failure = answer if isinstance(answer, StoreError) else failure
            # After a failure the rest are not sent, or the call could take one timeout after another.
            sent = failure or connection.send(request)
            if isinstance(sent, StoreError):
                failure = sent
                break
            in_flight.append((sent, size))
            size_in_flight += size
        answers.extend(connection.answer(sent) for sent, _ in in_flight)
        return answers + [failure] * (len(requests) - len(answers)) if failure else answers

    def _connected(self) -> Connection:
        if connection := self._usable():
            return connection
        failure_before = self._last_failure
        with self._lock:
            if connection := self._usable():
                return connection
            # Threads that waited for an attempt share its failure, instead of each taking as long again.
            if (failure := self._last_failure) and failure is not failure_before:
                raise type(failure)(*failure.args)
            self._retire()
            try:
                self._connection = self._open()
            except Exception as error:
                self._contact_points.rotate()
                self._last_failure = store_error(self._config, error)
                raise self._last_failure from None
            return self._connection

    def _usable(self) -> Connection | None:
        connection = self._connection
        return connection if connection and (not connection.is_dead or self._config.session) else None

    def _open(self) -> Connection:
        config = self._config
        if config.session is not None and self._pid != os.getpid():
            raise StoreError("a driver Session does not survive fork(): use a URL, or connect in the child")
        target = replace(config, contact_points=self._contact_points[0], datacenter=self._datacenter)
        session = config.session or open_session(target)
        try:
            connection = Connection(config, session)
            self._shards = Bootstrap(config, session.cluster, connection.execute).check_schema()
            datacenter = check_datacenter(config, connection)
            if config.consistency == "local_quorum":
                self._datacenter = datacenter
        except BaseException:
            if config.session is None:
                session.cluster.shutdown()
            raise
        return connection

    def _retire(self) -> None:
        """Shut the dead connection down, once the requests that other threads sent on it have had their time."""
        connection, self._connection = self._connection, None
        if connection:
            # The URL may name only a server that is gone for good, so attempts alternate with the known addresses.
            known = [host.address for host in connection.session.cluster.metadata.all_hosts()]
            self._contact_points = deque(filter(None, [self._config.contact_points, known]))
            timer = threading.Timer(2 * self._config.timeout, connection.session.cluster.shutdown)
            timer.daemon = True
            timer.start()
            self._retiring = [item for item in self._retiring if item[0].is_alive()] + [(timer, connection)]

    def _release(self) -> list[Connection]:
        """Stop using the connection, and return all that are this object's to shut down."""
        connection, self._connection = self._connection, None
        current = [connection] if connection and self._config.session is None else []
        return current + [retiring for _, retiring in self._retiring]


def _size(request: Request) -> int:
    return sum([len(value) for _, values in request.statements for value in values if type(value) is bytes])
