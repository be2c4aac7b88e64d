"""Noticing a signal handler that runs on top of this package's own code, whose locks it cannot wait for."""

import sys
import traceback

# These call users' code, or the service, with no lock held.
_CALLERS = ("cli", "dashboard", "demo", "engine.coroutines", "engine.processes", "engine.runner", "observables")


def is_interrupting() -> bool:
    """Whether the caller's own caller got control from the middle of a call into this package."""
    for frame, _line in traceback.walk_stack(sys._getframe(2)):
        package, _, module = frame.f_globals.get("__name__", "").partition(".")
        if package == __package__ and frame.f_code.co_name != "__exit__":
            return not (module.startswith(_CALLERS) or module == "__main__")
    return False
