"""How long the machine kept its processes waiting, measured by a process that only sleeps and wakes."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from bisect import bisect_left, bisect_right
from operator import itemgetter

_NAP = 0.02
_WORK = 0.001  # The kernel favours a process that never computes, so such a one would miss what the nodes suffer.
_NOISE = 0.002  # A timer and a sync take up to this on an idle machine.


class Stalls:
    """A process of its own, since a thread would also count its waits for the harness's interpreter lock."""

    def __init__(self, spans=()):
        self.spans: list[tuple[float, float]] = list(spans)

    def __enter__(self):
        self.process = subprocess.Popen([sys.executable, "-I", __file__], stdout=subprocess.PIPE)
        self.process.stdout.readline()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        self._reader.join()

    def between(self, start: float, end: float) -> float:
        """Seconds of stall between two times."""
        # The spans are in order and never overlap. A busy machine leaves tens of thousands, too many to scan each time.
        first = bisect_right(self.spans, start, key=itemgetter(1))
        last = bisect_left(self.spans, end, key=itemgetter(0))
        return sum(max(min(end, until) - max(start, since), 0) for since, until in self.spans[first:last])

    def long_ones(self, seconds: float, within: float) -> list[tuple[float, float]]:
        """The periods, `within` seconds long, in which the stalls add up to `seconds`."""
        periods = []
        for since, until in self.spans[:]:
            if self.between(until - within, until) >= seconds:
                start = min(since, until - within)
                periods.append((periods.pop()[0] if periods and periods[-1][1] >= start else start, until))
        return periods

    def _read(self) -> None:
        with self.process.stdout as output:
            for line in output:
                if line.endswith(b"\n"):
                    since, until = map(float, line.split())
                    self.spans.append((since, until))


def _sleep_and_report() -> None:
    """Each round sleeps, computes and syncs a file, as a node does. Whatever more it takes is a stall."""
    parent, last = os.getppid(), time.time()
    os.write(1, b"ready\n")
    with tempfile.TemporaryFile(buffering=0) as file:
        while os.getppid() == parent:
            time.sleep(_NAP)
            enough = time.process_time() + _WORK
            while time.process_time() < enough:
                pass
            os.pwrite(file.fileno(), b"x", 0)
            os.fsync(file.fileno())
            due, last = last + _NAP + _WORK + _NOISE, time.time()
            if last > due:
                os.write(1, f"{due} {last}\n".encode())


if __name__ == "__main__":
    _sleep_and_report()
