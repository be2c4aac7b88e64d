"""A scheduler in a fresh process, driven through a pipe."""

import multiprocessing
import os
import pkgutil
import signal
import traceback

import psutil


class Failure(Exception):
    """A measurement cannot be trusted."""


class Child:
    def __init__(self, system: str, url: str):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=[system, url, theirs], daemon=True)
        self._process.start()
        theirs.close()
        self._probe = psutil.Process(self._process.pid)
        self.peak_megabytes = 0.0

    def call(self, method, *arguments):
        self.send(method, *arguments)
        return self.receive()

    def send(self, method, *arguments):
        self._pipe.send((method, arguments))

    def receive(self):
        try:
            while True:
                self.peak_megabytes = max(self.peak_megabytes, self._probe.memory_info().rss / 1e6)
                if self._pipe.poll(0.1):
                    break
            error, result = self._pipe.recv()
        except (EOFError, ConnectionError, psutil.NoSuchProcess):
            raise Failure("a process died") from None
        if error:
            raise Failure(error)
        return result

    def close(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()


def call_all(children, method, *arguments):
    for child in children:
        child.send(method, *arguments)
    return [child.receive() for child in children]


def _serve(system, url, pipe):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    instance = pkgutil.resolve_name(system)(url)
    try:
        while True:
            method, arguments = pipe.recv()
            try:
                answer = None, getattr(instance, method)(*arguments)
            except Exception:
                answer = traceback.format_exc(), None
            pipe.send(answer)
    except (EOFError, ConnectionError):
        os._exit(1)  # The harness is gone.
