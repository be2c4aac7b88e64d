"""Each seed has a theme. A few kinds of trouble at a time reach deeper than all of them at once."""

from typing import NamedTuple

PROCESS = ("crash", "freeze")
WRITES = ("refused", "timed out", "late", "accepted", "resent")
CONTROLS = ("pause", "resume", "cancel", "trigger", "update", "schedule", "backfill", "give_up", "retry")


class Theme(NamedTuple):
    name: str
    fates: tuple[str, ...] = ()  # what may happen at a request
    events: tuple[str, ...] = ()  # what may happen at any moment
    controls: tuple[str, ...] = ()
    stall: tuple[float, float] = (0.05, 6)  # seconds of a freeze, or of a write's delay
    aim: tuple[str, ...] = ()  # the requests that faults favour; by default, any
    clients_only: bool = False  # spare the nodes, which then close slices under a stalled client
    schedules: tuple[int, int] = (1, 3)
    jobs: tuple[int, int] = (2, 6)
    failures: float = 0.15
    long_runs: float = 0.08
    limited: bool = False  # a queue with max_concurrency
    batched: bool = False
    unique: bool = False
    rare_handler: bool = False
    short_retention: bool = False


_PLACING = ("ADD_TO_SLICE", "ADD_TO_AGENDA", "CREATE_TASK", "UPDATE_TASK")
_NOTES = ("READ_NOTE", "CREATE_NOTE", "UPDATE_NOTE", "CREATE_TASK")

THEMES = [
    Theme("no faults", events=("step", "restart"), controls=CONTROLS, failures=0.3, long_runs=0.15),
    Theme("crashes", ("crash",), ("crash", "restart", "blackout")),
    Theme("freezes", ("freeze",), ("freeze", "cut off", "step"), long_runs=0.3, stall=(0.3, 3)),
    Theme("writes", WRITES, ("cut off",), ("trigger", "pause", "resume"), aim=("CREATE_TASK", "UPDATE_TASK")),
    Theme("clocks", PROCESS, ("jump", "step"), ("trigger", "pause", "resume", "update")),
    Theme("controls", PROCESS + WRITES, ("crash",), CONTROLS, failures=0.3),
    Theme("replays", PROCESS, ("restart",), schedules=(2, 3), jobs=(0, 1), failures=0.55),
    Theme("limits", PROCESS + WRITES, ("freeze", "step"), aim=_NOTES, schedules=(0, 1), jobs=(8, 12), limited=True),
    Theme("keys", PROCESS + WRITES, (), ("cancel",), aim=_NOTES, schedules=(0, 0), jobs=(8, 14), unique=True),
    Theme("deploys", PROCESS + WRITES, ("restart",), ("update", "schedule"), rare_handler=True),
    Theme("purges", PROCESS + WRITES, ("restart",), ("cancel", "schedule"), unique=True, short_retention=True),
    Theme("slow clients", (*PROCESS, "late"), (), ("pause", "resume"), (3, 9), _PLACING, True, jobs=(4, 8)),
    Theme("slower clients", ("freeze", "late"), (), ("pause", "resume"), (14, 26), _PLACING, True, (2, 3), (1, 3)),
    Theme("downtime", ("freeze", "late"), ("blackout",), ("pause", "resume"), (610, 8000), _PLACING, True),
    Theme("batches", PROCESS + WRITES, ("restart",), ("cancel",), schedules=(0, 1), jobs=(6, 12), batched=True),
    Theme(
        "everything",
        PROCESS + WRITES,
        ("crash", "freeze", "cut off", "restart", "blackout", "step", "jump"),
        CONTROLS,
        limited=True,
        unique=True,
        rare_handler=True,
        short_retention=True,
    ),
]


def theme_of(seed):
    return THEMES[seed % len(THEMES)]
