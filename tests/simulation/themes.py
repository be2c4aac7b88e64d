"""Each seed has a theme. A few kinds of trouble at a time reach deeper than all of them at once."""

from typing import NamedTuple

PROCESS = ("crash", "freeze")
WRITES = ("refused", "timed out", "late", "accepted", "resent")
CONTROLS = ("pause", "resume", "cancel", "trigger", "update", "schedule", "backfill", "give_up", "retry", "forget")


class Theme(NamedTuple):
    name: str
    fates: tuple[str, ...] = ()  # what may happen at a request
    events: tuple[str, ...] = ()  # what may happen at any moment
    controls: tuple[str, ...] = ()
    stall: tuple[float, float] = (0.05, 6)  # seconds of a freeze, or of a write's delay
    aim: tuple[str, ...] = ()  # the requests that faults favour; by default, any
    second_blows: tuple[tuple[str, ...], ...] = ((),)  # where a process that was hit may be hit again
    repeats: float = 0.6  # the chance that a call without an answer is made again
    clients_only: bool = False  # spare the nodes, which then close buckets under a stalled client
    calls: tuple[int, int] = (5, 16)  # of the controls
    calls_within: float = 1  # the share of the troubled time in which they are made
    schedules: tuple[int, int] = (1, 3)
    jobs: tuple[int, int] = (2, 6)
    jobs_within: float = 1  # the share of the troubled time in which they fall due
    nodes: tuple[int, ...] = (2, 2, 3)
    workers: tuple[int, ...] = (1, 2, 4)
    leases: tuple[int, ...] = (1, 1, 2, 3)
    failures: float = 0.15
    long_runs: float = 0.08
    limited: bool = False  # a queue with max_concurrency
    batched: bool = False
    unique: bool = False
    rare_handler: bool = False
    rare_nodes: float = 0.2  # the share of nodes that have the rare handler
    short_retention: bool = False
    graphs: bool = False  # tasks are after other tasks
    limits: tuple[str, ...] = ()  # options of a queue whose tasks have priorities and groups
    in_order: bool = False  # group_concurrency is 1, and the order of starts is checked
    fair: bool = False  # one group floods the queue, and the turns of the others are checked
    expiring: float = 0  # the share of jobs with `expires`
    swaps: float = 0  # the share of runs during which their task is given the other handler
    most_rereads: int = 0  # if set, how often a node may read one revision of a task in a second
    hooked: bool = False  # the queue has an `on_error` hook
    rationed: bool = False  # buckets of a few tasks count as large, or huge
    steps: tuple[str, ...] = ()  # handlers follow programs that are drawn from these kinds of step
    signals: tuple[int, int] = (0, 0)
    deploys: float = 0  # the chance that a new node has a new release, in which programs have changed

    @property
    def has_wrong_clocks(self):
        return "jump" in self.events


_TASK_WRITES = ("CREATE_TASK", "UPDATE_TASK")
_SHARED_VALUES = ("READ_SHARED", "CREATE_SHARED", "UPDATE_SHARED", "CREATE_TASK")
_CLIENTS = Theme(
    "",
    ("freeze", *PROCESS, "late"),
    controls=("pause",),
    aim=("ADD_TO_BUCKET", *_TASK_WRITES),
    second_blows=((), _TASK_WRITES, _TASK_WRITES),
    repeats=0.2,
    calls_within=0.6,
    clients_only=True,
    nodes=(1, 2),
)

THEMES = [
    Theme("no faults", events=("step", "restart"), controls=CONTROLS, failures=0.3, long_runs=0.15),
    Theme("crashes", ("crash",), ("crash", "restart", "blackout")),
    Theme("freezes", ("freeze",), ("freeze", "cut off", "step"), long_runs=0.5, stall=(0.3, 3), schedules=(2, 4)),
    Theme("writes", WRITES, ("cut off",), ("trigger", "pause", "resume"), aim=_TASK_WRITES),
    Theme("clocks", PROCESS, ("jump", "step"), ("trigger", "pause", "resume", "update"), jobs=(4, 8)),
    Theme("controls", PROCESS + WRITES, ("crash",), CONTROLS, failures=0.3),
    Theme("replays", PROCESS, ("restart",), ("pause",), schedules=(2, 3), jobs=(0, 1), failures=0.55),
    Theme(
        "limits",
        ("freeze", "freeze", "freeze", "late"),
        ("freeze", "freeze", "step", "crash"),
        stall=(0.3, 1.5),
        aim=("UPDATE_SHARED",),
        second_blows=((), ("READ_SHARED",), ("READ_SHARED",)),
        schedules=(0, 1),
        jobs=(10, 16),
        jobs_within=0.2,
        nodes=(3,),
        long_runs=0.8,
        leases=(1,),
        limited=True,
    ),
    Theme("keys", PROCESS + WRITES, (), ("cancel",), aim=_SHARED_VALUES, schedules=(0, 0), jobs=(8, 14), unique=True),
    Theme("deploys", PROCESS + WRITES, ("restart", "crash"), ("update", "schedule"), rare_handler=True),
    Theme(
        "purges",
        ("freeze", "late", "timed out"),
        ("restart",),
        ("cancel",),
        aim=("DELETE_TASK",),
        stall=(2, 8),
        calls=(3, 5),
        calls_within=0.4,
        schedules=(2, 4),
        unique=True,
        short_retention=True,
    ),
    _CLIENTS._replace(name="slow clients", stall=(4, 10), jobs=(4, 8), jobs_within=0.4),
    _CLIENTS._replace(
        name="slower clients",
        fates=("freeze",),
        stall=(18, 26),
        aim=("UPDATE_TASK",),
        calls=(4, 5),
        schedules=(4, 5),
        jobs=(0, 0),
    ),
    _CLIENTS._replace(
        name="long stalls",
        stall=(620, 8000),
        second_blows=((), _TASK_WRITES, ("ADD_TO_BUCKET",)),
        repeats=1,
        jobs=(4, 8),
    ),
    Theme("batches", PROCESS + WRITES, ("restart",), ("cancel",), schedules=(0, 1), jobs=(6, 12), batched=True),
    Theme(
        "busy",
        PROCESS + WRITES,
        (),
        ("update", "trigger"),
        jobs=(6, 10),
        nodes=(1, 2),
        workers=(1,),
        long_runs=0.7,
        rare_handler=True,
    ),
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


_REPAIRS = ("backfill", "backfill", "backfill", "trigger_slice", "pause", "give_up", "retry", "trigger")
_GRAPHS = Theme("", controls=_REPAIRS, schedules=(3, 4), jobs=(0, 0), graphs=True)

FIRST_PIPELINE_SEED = 1_000_000
PIPELINE_THEMES = [
    _GRAPHS._replace(name="pipelines", events=("step", "restart")),
    _GRAPHS._replace(
        name="pipeline faults",
        fates=("freeze", *PROCESS, *WRITES),
        events=("crash", "freeze", "blackout"),
        stall=(0.05, 2),
        aim=("UPDATE_TASK", "READ_TASKS"),
    ),
    _GRAPHS._replace(
        name="pipeline deploys",
        fates=PROCESS + WRITES,
        events=("restart", "crash"),
        controls=("update", "update", "update", "cancel", *_REPAIRS),
    ),
    _GRAPHS._replace(
        name="job graphs",
        fates=PROCESS + WRITES,
        events=("crash", "freeze"),
        controls=("cancel", "retry", "retry", "pause", "trigger"),
        calls=(2, 8),
        schedules=(0, 0),
        jobs=(8, 14),
        jobs_within=0.6,
        failures=0.3,
    ),
]


_FLOW = Theme(
    "",
    ("freeze", "freeze", "freeze", "crash", "late", "timed out"),
    ("freeze", "freeze", "step", "step", "crash", "restart"),
    stall=(0.1, 1.5),
    aim=("UPDATE_SHARED", "UPDATE_TASK"),
    schedules=(0, 1),
    jobs=(10, 16),
    jobs_within=0.3,
    leases=(1, 2),
)
_PAUSES = _FLOW._replace(
    limits=("rate_limit",), controls=("pause_queue",), calls=(3, 5), calls_within=0.7, schedules=(1, 2)
)

FIRST_FLOW_SEED = 2_000_000
FLOW_THEMES = [
    _FLOW._replace(
        name="rates",
        limits=("rate_limit", "group_rate"),
        expiring=0.15,
        stall=(0.5, 1.8),
        leases=(2, 3),
        jobs=(14, 20),
        workers=(1, 2),
        long_runs=0.2,
    ),
    _FLOW._replace(name="group rates", limits=("group_rate", "group_concurrency", "max_concurrency")),
    _FLOW._replace(
        name="group slots",
        limits=("group_concurrency",),
        stall=(0.3, 5),
        long_runs=0.8,
        leases=(1,),
        nodes=(3,),
        aim=("UPDATE_SHARED",),
    ),
    _FLOW._replace(
        name="group order",
        limits=("group_concurrency", "group_rate"),
        in_order=True,
        stall=(0.1, 3),
        fates=("freeze", "freeze", "crash", "timed out"),
        schedules=(0, 0),
        nodes=(3,),
        leases=(1,),
    ),
    _PAUSES._replace(name="queue pauses", nodes=(1, 1, 2), leases=(3,), stall=(0.1, 0.6), expiring=0.4),
    _FLOW._replace(
        name="ranked controls",
        fates=PROCESS + WRITES,
        limits=("group_concurrency", "rate_limit", "max_concurrency"),
        controls=(*CONTROLS, *["replace", "debounce"] * 4),
        aim=(),
        stall=(0.05, 6),
        schedules=(1, 2),
        jobs=(6, 10),
        jobs_within=1,
        unique=True,
    ),
    _PAUSES._replace(
        name="frozen in a pause", fates=("freeze",), stall=(1.2, 2.5), leases=(1,), aim=("UPDATE_SHARED",)
    ),
]


FIRST_INDEX_SEED = 3_000_000
INDEX_THEMES = [
    # A commit that loses to a change of handler leaves two pointers that differ in nothing else.
    Theme(
        "handler swaps",
        swaps=1,
        schedules=(3, 4),
        jobs=(0, 0),
        nodes=(1, 1, 2),
        leases=(3,),
        failures=0,
        long_runs=0,
        rare_handler=True,
        rare_nodes=1,
        most_rereads=20,
    ),
    Theme(
        "rationed buckets",
        PROCESS + WRITES,
        ("crash", "freeze", "restart"),
        ("trigger", "cancel", "pause"),
        schedules=(3, 6),
        jobs=(20, 30),
        jobs_within=0.2,
        nodes=(1, 2, 2, 3, 4),
        workers=(1, 2),
        rare_handler=True,
        rare_nodes=0.8,
        rationed=True,
    ),
]


FIRST_ENDING_SEED = 4_000_000
ENDING_THEMES = [
    Theme(
        "error hooks",
        PROCESS + WRITES,
        ("crash", "crash", "freeze", "restart"),
        ("retry", "forget"),
        calls=(0, 3),
        schedules=(0, 1),
        jobs=(8, 14),
        jobs_within=0.5,
        failures=0.8,
        hooked=True,
    ),
    # Applications schedule the same tasks at every boot, while finished ones are purged.
    Theme(
        "boots",
        PROCESS + WRITES,
        ("restart", "crash"),
        ("schedule",),
        aim=("CREATE_TASK", "DELETE_TASK", "READ_TASKS"),
        stall=(0.05, 3),
        calls=(15, 30),
        schedules=(0, 0),
        jobs=(4, 8),
        jobs_within=0.2,
        short_retention=True,
    ),
]


FIRST_FAIRNESS_SEED = 5_000_000
_FAIR = Theme("", fair=True, nodes=(3,), schedules=(0, 0), jobs=(30, 40), jobs_within=0.5, failures=0, long_runs=0)
FAIRNESS_THEMES = [
    _FAIR._replace(name="turns under a rate", limits=("rate_limit",)),
    _FAIR._replace(name="turns under a concurrency limit", limits=("max_concurrency",)),
]

FIRST_STEP_SEED = 6_000_000
_STEP_CONTROLS = ("cancel", "abort", "retry", "retry", "retry", "rewind", "rewind", "trigger", "replace")
_STEPS = Theme(
    "",
    PROCESS + WRITES,
    ("crash", "freeze", "restart", "step"),
    _STEP_CONTROLS,
    stall=(0.05, 3),
    aim=("UPDATE_TASK", "CREATE_TASK", "READ_TASKS"),
    schedules=(0, 0),
    jobs=(3, 5),
    jobs_within=0.5,
    nodes=(1, 2, 2),
    failures=0.6,
    steps=("step", "step", "step", "sleep", "receive", "call"),
    signals=(4, 10),
)
STEP_THEMES = [
    _STEPS._replace(
        name="failing steps",
        steps=("step",) * 5 + ("sleep",),
        controls=("retry",) * 5 + ("rewind", "trigger"),
        calls=(15, 30),
        signals=(0, 0),
        long_runs=0.2,
        deploys=0.5,
    ),
    _STEPS._replace(name="signals", steps=("step", "receive", "receive", "receive"), signals=(20, 40)),
    _STEPS._replace(
        name="children",
        steps=("step",) * 4 + ("sleep", "receive") + ("call",) * 4,
        controls=("retry",) * 9 + _STEP_CONTROLS,
        calls=(15, 30),
        jobs=(2, 3),
        jobs_within=0.2,
        failures=0.9,
    ),
    _STEPS._replace(
        name="steps in slices",
        controls=("retry", "retry", "trigger", "trigger_slice", "backfill", "pause", "give_up", "cancel"),
        calls=(2, 8),
        schedules=(1, 2),
        jobs=(0, 0),
        signals=(0, 2),
        deploys=0.3,
    ),
    _STEPS._replace(name="steps and deploys", events=("restart", "restart", "crash", "blackout"), deploys=1),
    _STEPS._replace(
        name="steps and purges",
        events=("crash", "restart"),
        controls=(*_STEP_CONTROLS, "forget"),
        stall=(0.05, 0.5),
        short_retention=True,
    ),
]

# By the first seed of each family. Its themes take the seeds from there in turn.
FAMILIES = {
    0: THEMES,
    FIRST_PIPELINE_SEED: PIPELINE_THEMES,
    FIRST_FLOW_SEED: FLOW_THEMES,
    FIRST_INDEX_SEED: INDEX_THEMES,
    FIRST_ENDING_SEED: ENDING_THEMES,
    FIRST_FAIRNESS_SEED: FAIRNESS_THEMES,
    FIRST_STEP_SEED: STEP_THEMES,
}


def theme_of(seed):
    first = max(first for first in FAMILIES if first <= max(seed, 0))
    return FAMILIES[first][(seed - first) % len(FAMILIES[first])]


def seeds_of(name, count):
    """The first seeds of the theme with that name."""
    for first, themes in FAMILIES.items():
        for place, theme in enumerate(themes):
            if theme.name == name:
                return range(first + place, first + count * len(themes), len(themes))
    raise LookupError(f"no theme is named {name!r}")
