"""Users of durable steps: they also send signals, run jobs again from a step, and control children."""

from itertools import count

from greenlet import getcurrent

from taskservice.errors import UnknownTask

from .programs import SIGNALS
from .users import TRIES, Users
from .witness import Call

_STATUSES = {"retry": ("failed",), "rewind": ("failed", "cancelled", "completed")}


class StepUsers(Users):
    def __init__(self, cluster, duration):
        super().__init__(cluster, duration)
        self._values = count()
        for _ in range(self._world.random.randint(*cluster.theme.signals)):
            self._later(1, self._control, "send")

    def answer_waiting_jobs(self):
        """Send each job the signal that it waits for. Returns whether there was any."""
        awaited = self._cluster.witness.awaited_signals()
        for id, signal in awaited:
            self._plan(0, TRIES, self._send, (id, signal, None))
        return bool(awaited)

    def _control(self, process, kind):
        random, witness = self._world.random, self._cluster.witness
        if kind not in ("send", "rewind", "abort", "retry", "trigger") or (
            kind in ("retry", "trigger") and self._world.chance(0.3)
        ):
            super()._control(process, kind)
            return
        statuses = _STATUSES.get(kind, ("live",))
        jobs = [job for job in witness.records.values() if job.is_job and job.status in statuses]
        if not jobs:
            return
        # Most races are with a pass in progress, and most of what can go wrong is with a caller.
        weights = [(4 if job.lease else 1) * (1 if job.caller else 3) for job in jobs]
        id = random.choices(jobs, weights)[0].id
        if kind == "send":
            self._send(process, id, random.choice(SIGNALS), random.choice([None, None, "a", "a", "b"]))
        elif kind != "rewind":
            self._edit(process, kind, id)
        elif names := witness.step_names(id):
            self._rewind(process, id, random.choice(names))

    def _send(self, process, id, signal, key):
        witness, value = self._cluster.witness, next(self._values)
        getcurrent().call = Call("send", process.micros(), argument=key)
        self._world.say(process.name, f"sends {signal} {value} to {id}, with the key {key}")
        try:
            if process.step_service().send(id, signal, value, key, None):
                witness.signal_acknowledged(id, signal, value, key)
        except UnknownTask:
            self._world.say(process.name, f"{id} is gone")

    def _rewind(self, process, id, name):
        getcurrent().call = Call("rewind", process.micros(), argument=name)
        self._world.say(process.name, f"runs {id} again from {name}")
        try:
            process.step_service().rewind(id, name)
        except (UnknownTask, ValueError) as error:  # somebody else has purged, retried or replaced it
            self._world.say(process.name, f"the call is refused: {error}")
