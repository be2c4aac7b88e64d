"""The demo's node processes."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from queue import Empty, SimpleQueue

import msgspec

from .messages import Orders, Sighting

_STOP_SECONDS = 4


class Nodes:
    """Sightings name a node by its letter. `names` are the nodes' own."""

    def __init__(self) -> None:
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.names: set[str] = set()
        self._sightings: SimpleQueue[Sighting] = SimpleQueue()

    def start(self, letter: str, orders: Orders) -> None:
        # The URL goes through a pipe, where `ps` cannot show its password. A new session keeps Ctrl-C from the node.
        process = self.processes[letter] = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.node"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert process.stdin is not None
        process.stdin.write(msgspec.json.encode(orders) + b"\n")
        process.stdin.flush()
        threading.Thread(target=self._listen, args=[letter], daemon=True).start()

    def next_sighting(self, deadline: float) -> Sighting | None:
        try:
            return self._sightings.get(timeout=max(deadline - time.monotonic(), 0))
        except Empty:
            return None

    def stop(self) -> None:
        for process in self.processes.values():
            assert process.stdin is not None
            with suppress(BrokenPipeError):
                process.stdin.close()
        deadline = time.monotonic() + _STOP_SECONDS
        for process in self.processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            process.kill()
            process.wait()

    def _listen(self, letter: str) -> None:
        output = self.processes[letter].stdout
        assert output is not None
        with output:
            for line in output:
                sighting = msgspec.json.decode(line, type=Sighting)
                self.names.add(sighting.node)
                self._sightings.put(msgspec.structs.replace(sighting, node=letter))
        self._sightings.put(Sighting("exited", letter, datetime.now(UTC)))
