"""Keeping a node out of a web server's master, where the fork of the workers would hang it or them."""

import os
import sys
import traceback

from . import greenlets

_UWSGI = (
    "taskservice: start() was called before uWSGI forked its workers, and they would hang on the node's threads. "
    "Set `lazy-apps = true`, or call start() in a function with uwsgidecorators' @postfork."
)
_GUNICORN = (
    "taskservice: start() was called in gunicorn's master, which gevent has patched, and a node's greenlets cannot be "
    "forked. Drop --preload, or call start() in post_worker_init(worker) in gunicorn.conf.py."
)


def refuse_to_start_in_a_master() -> None:
    """It raises `SystemExit`, because after any other exception uWSGI goes on, and fails every request."""
    if _is_uwsgi_about_to_fork():
        raise SystemExit(_UWSGI)
    if greenlets.is_patched() and _is_gunicorn_master():
        raise SystemExit(_GUNICORN)


def _is_uwsgi_about_to_fork() -> bool:
    uwsgi = sys.modules.get("uwsgi")  # the server puts it there
    if uwsgi is None or not hasattr(uwsgi, "masterpid"):
        return False
    if master := uwsgi.masterpid():
        return bool(master == os.getpid())
    # Without a master, the process that loads the application forks the other workers, and then becomes the first.
    return bool(uwsgi.worker_id() == 0 and uwsgi.numproc > 1)


def _is_gunicorn_master() -> bool:
    """A worker has the master's frames on its stack too. The master notes its pid after preloading, before it forks."""
    if (module := sys.modules.get("gunicorn.arbiter")) is None:
        return False
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None) if frame.f_globals is vars(module))
    arbiter = next((owner for owner in owners if isinstance(owner, module.Arbiter)), None)
    return arbiter is not None and getattr(arbiter, "pid", None) in (None, os.getpid())
