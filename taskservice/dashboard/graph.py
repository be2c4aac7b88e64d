"""The tasks upstream and downstream of one task, laid out in columns."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from ..api.views import late_spans
from ..engine.explaining.chain import Explainer
from ..engine.explaining.failures import is_failing
from ..model import links, runs
from ..model.record import Record
from ..service import Operations
from ..service.accounts import Account
from .labels import labels

# By what needs attention first, each with the style that it is drawn in.
STATES = {
    "missing": "failed",
    "corrupt": "failed",
    "failed": "failed",
    "failing": "failed",
    "late": "failed",
    "cancelled": "skipped",
    "paused": "skipped",
    "skipped slices": "owed",
    "owed": "owed",
    "held": "held",
    "running": "running",
    "waiting": "skipped",
    "up to date": "succeeded",
    "completed": "succeeded",
}
BOX_WIDTH, BOX_HEIGHT = 200, 40
_COLUMN, _ROW = BOX_WIDTH + 44, BOX_HEIGHT + 8
_DEPTH, _MOST_BOXES = 2, 7
_MOST_READ = 2000
_LONGEST_LABEL = 24
_BROKEN = ("missing", "corrupt", "failed", "failing")
_ORDER = {state: index for index, state in enumerate(STATES)}


@dataclass(frozen=True)
class Box:
    id: str  # for a box that stands for the rest of a column, the task whose list has them
    state: str
    x: int
    y: int
    side: str = ""
    rest: tuple[tuple[str, int], ...] = ()  # how many of the rest are in each state

    @property
    def is_broken(self) -> bool:
        return self.state in _BROKEN


@dataclass(frozen=True)
class Graph:
    boxes: list[Box]
    edges: list[tuple[Box, Box]]  # from the upstream task
    width: int
    height: int
    labels: dict[str, str]  # by id


def state_of(record: Record | None, now: int) -> str:
    if record is None:
        return "missing"
    if record.status in ("corrupt", "failed", "cancelled"):
        return record.status
    if any(span.kind == "failed" for span in record.spans):
        return "failed"
    account = Account(record, now)
    owed = account.owed
    states = (
        ("failing", is_failing(record)),
        ("late", late_spans(record, now)),
        ("skipped slices", account.skipped and not record.paused),
        ("completed", record.status == "completed"),
        ("paused", record.paused),
        ("owed", any(not span.held for span in owed)),
        ("held", owed or (record.is_job and runs.is_held(record))),
        ("running", record.lease and record.lease.expiry > now),
        ("waiting", record.is_job or record.latest is None or record.spans),
    )
    return next((state for state, applies in states if applies), "up to date")


def named(record: Record, side: str) -> list[str]:
    return list(record.definition.after if side == "upstream" else links.pipeline_of(record).dependents)


def related(ops: Operations, record: Record, side: str, now: int) -> list[tuple[str, str]]:
    """The id and state of each task that is directly on one side, with those that need attention first."""
    return _states(_linked(ops.records(named(record, side)), [record], side), now)


def graph(ops: Operations, record: Record, now: int) -> Graph | None:
    columns: list[list[Box]] = [[Box(record.id, state_of(record, now), 0, 0)]]
    records = {record.id: record}
    placed = {record.id}
    explained: Collection[str] = ()
    for side in ("upstream", "downstream"):
        sources = [record]
        for _ in range(_DEPTH):
            ids = list(dict.fromkeys(id for source in sources for id in named(source, side) if id not in placed))
            found = ops.records(ids[:_MOST_READ])
            wanted = set(ids[:_MOST_READ])
            states = _states({id: r for id, r in _linked(found, sources, side).items() if id in wanted}, now)
            if not states:
                break
            if len(states) > _MOST_BOXES and side == "upstream":
                # Of many that are held alike, the one that leads to the cause must not be among the rest.
                explained = explained or _explained(ops, record, now)
                states.sort(key=lambda pair: pair[0] not in explained)
            shown = states if len(states) <= _MOST_BOXES else states[: _MOST_BOXES - 1]
            column = [Box(id, state, 0, 0) for id, state in shown]
            placed |= {id for id, _ in shown}
            if rest := Counter(state for _, state in states[len(shown) :]) + Counter(
                {"not read": len(ids[_MOST_READ:])}
            ):
                owner = max(sources, key=lambda source: len(set(named(source, side)) - placed))
                column.append(Box(owner.id, next(iter(rest)), 0, 0, side, tuple(rest.items())))
            columns.insert(0 if side == "upstream" else len(columns), column)
            sources = [found[id] for id, _ in shown if id in found]
            records |= {source.id: source for source in sources}
    return _laid_out(columns, records) if len(columns) > 1 else None


def _explained(ops: Operations, record: Record, now: int) -> set[str]:
    try:
        return {reason.task_id for reason in Explainer(ops.store, ops.waiting(), now).explain(record.id, None).reasons}
    except ValueError:  # a schedule names a zone that this machine lacks
        return {record.id}


def _linked(found: dict[str, Record], sources: list[Record], side: str) -> dict[str, Record | None]:
    if side == "upstream":
        return {id: found.get(id) for source in sources for id in source.definition.after}
    # A link can outlast its dependent, or the `after` that made it.
    ids = {source.id for source in sources}
    return {id: record for id, record in found.items() if not ids.isdisjoint(record.definition.after)}


def _states(records: dict[str, Record | None], now: int) -> list[tuple[str, str]]:
    states = [(id, state_of(record, now)) for id, record in records.items()]
    return sorted(states, key=lambda pair: (_ORDER[pair[1]], pair[0]))


def _laid_out(columns: list[list[Box]], records: dict[str, Record]) -> Graph:
    rows = max(map(len, columns))
    boxes = [
        Box(box.id, box.state, x * _COLUMN, (rows - len(column) + 2 * y) * _ROW // 2, box.side, box.rest)
        for x, column in enumerate(columns)
        for y, box in enumerate(column)
    ]
    tasks = {box.id: box for box in boxes if not box.rest}
    edges = [
        (tasks[upstream], tasks[id])
        for id, record in records.items()
        for upstream in record.definition.after
        if upstream in tasks
    ]
    edges += [(box, tasks[box.id]) if box.side == "upstream" else (tasks[box.id], box) for box in boxes if box.rest]
    width, height = (len(columns) - 1) * _COLUMN + BOX_WIDTH, (rows - 1) * _ROW + BOX_HEIGHT
    return Graph(boxes, edges, width, height, labels(tasks, _LONGEST_LABEL))
