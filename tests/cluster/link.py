"""One node's network path to the database servers, as a loopback proxy that can be cut."""

import socket
import threading
from contextlib import suppress


class Link:
    def __init__(self, servers: list[tuple[str, int]]):
        self._flowing = threading.Event()
        self._flowing.set()
        self._refusing = False
        self._sockets: set[socket.socket] = set()
        self._listeners = {server: socket.create_server(("127.0.0.1", 0)) for server in servers}
        self.detours = {f"{host}:{port}": it.getsockname()[1] for (host, port), it in self._listeners.items()}
        for server, listener in self._listeners.items():
            _spawn(self._accept, listener, server)

    def cut(self) -> None:
        """Close every connection, and each new one."""
        self._refusing = True
        for connection in list(self._sockets):
            _hang_up(connection)

    def stall(self) -> None:
        """Pass nothing on, as in a partition. What was sent meanwhile arrives after `mend`, however late."""
        self._flowing.clear()

    def mend(self) -> None:
        self._refusing = False
        self._flowing.set()

    def close(self) -> None:
        self.cut()
        self._flowing.set()
        for listener in self._listeners.values():
            _hang_up(listener)
            listener.close()

    def _accept(self, listener, server) -> None:
        with suppress(OSError):
            while True:
                _spawn(self._relay, listener.accept()[0], server)

    def _relay(self, client, server) -> None:
        with suppress(OSError), client, socket.create_connection(server) as upstream:
            self._sockets |= {client, upstream}
            if not self._refusing:
                answers = _spawn(self._pump, upstream, client)
                self._pump(client, upstream)
                answers.join()
            self._sockets -= {client, upstream}

    def _pump(self, source, target) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self._flowing.wait()
                target.sendall(data)
        _hang_up(target)


def _hang_up(connection) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _spawn(function, *arguments) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
