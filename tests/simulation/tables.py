"""Cassandra's tables in memory. It interprets the store's own CQL and schema, so it has no copy of either.

Every statement of the store writes whole rows, so one timestamp a row is as good as one a cell.
"""

import operator
import re
from collections import defaultdict
from functools import cache
from itertools import count

from taskservice.model.codec import VERSION
from taskservice.stores.cassandra.cql import Query
from taskservice.stores.cassandra.schema import TABLES
from taskservice.timing.times import SECOND

_FORMS = [
    r"(?P<verb>SELECT) (?P<columns>.+) FROM @(?P<table>\w+) WHERE (?P<where>.+?)"
    r"( PER PARTITION LIMIT (?P<each>\d+))?(?P<backwards> ORDER BY (\w+ DESC(, )?)+)?( LIMIT (?P<limit>\S+))?",
    r"(?P<verb>INSERT) INTO @(?P<table>\w+) \((?P<columns>.+)\) VALUES \((?P<values>.+)\)"
    r"(?P<if_absent> IF NOT EXISTS)?( USING (?P<using>.+))?",
    r"(?P<verb>UPDATE) @(?P<table>\w+)( USING (?P<using>.+))? SET (?P<set>.+) WHERE (?P<where>.+?)"
    r"( IF (?P<condition>.+))?",
    r"(?P<verb>DELETE) FROM @(?P<table>\w+)( USING (?P<using>.+))? WHERE (?P<where>.+?)( IF (?P<condition>.+))?",
]
_OPERATORS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "IN": lambda value, choices: value in choices,
}
_SERVER_TIME = "toUnixTimestamp(now())"
_WRITE_TIME = "WRITETIME(page)"
_NEVER = float("inf")


class Tables:
    def __init__(self, on_change=lambda table, old, new, origin: None):
        self._on_change = on_change
        self._partitions = defaultdict(dict)  # (table, *partition key) -> clustering key -> (timestamp, expiry, row)
        self._tombstones = {}
        self._partitions["marks", "sealed"][()] = 0, _NEVER, {"name": "sealed", "value": 0}
        self._partitions["settings", "schema"][()] = 0, _NEVER, {"name": "schema", "version": VERSION}

    def execute(self, statements, now, timestamp, origin=None):
        """Run a request at the server's time `now`. `timestamp` is the client's."""
        query, parameters = statements[0]
        plan = plan_of(query)
        if plan.verb == "SELECT":
            assert all(len(keys) <= 100 for keys in parameters if isinstance(keys, list)), "too many keys for ScyllaDB"
            return self._select(plan, parameters, now)
        steps = [(plan_of(query), parameters) for query, parameters in statements]
        if len(steps) > 1:
            assert len({plan.partition(parameters) for plan, parameters in steps}) == 1, "a batch spans partitions"
        if plan.is_conditional and not all(self._holds(*step) for step in steps):
            return [(False,)]
        # A batch is atomic. With the child rows first, a watcher finds them when it sees their task change.
        for step in sorted(steps, key=lambda step: step[0] is not plan_of(Query.PUT_CHILD)):
            self._write(*step, now, timestamp, origin, plan.is_conditional)
        return [(True,)] if plan.is_conditional else []

    def _select(self, plan, parameters, now):
        if plan.each:
            names = [(plan.table, key) for key in sorted(set(parameters[0]))]
            return [row for name in names for row in self._rows(name, plan, parameters, now)[: plan.each]]
        return self._rows(plan.partition(parameters), plan, parameters, now)

    def _rows(self, name, plan, parameters, now):
        partition = self._partitions.get(name)
        rows = []
        if partition:
            cells = [cell for _, cell in sorted(partition.items(), reverse=plan.backwards) if cell[1] > now]
            is_dated = _WRITE_TIME in plan.columns
            rows = [row | {_WRITE_TIME: written} if is_dated else row for written, _, row in cells]
            for column, compare, term in plan.filters:
                bound = term(parameters)
                rows = [row for row in rows if compare(column(row), bound)]
        if plan.columns == ["COUNT(*)"]:
            return [(len(rows),)]
        if plan.limit:
            del rows[plan.limit(parameters) :]
        return [tuple([now // 1000 if name == _SERVER_TIME else row[name] for name in plan.columns]) for row in rows]

    def _holds(self, plan, parameters):
        cell = self._partitions[plan.partition(parameters)].get(plan.clustering(parameters))
        if plan.if_absent:
            return cell is None
        return all(cell and compare(column(cell[2]), term(parameters)) for column, compare, term in plan.conditions)

    def _write(self, plan, parameters, now, timestamp, origin, by_paxos):
        name, key = plan.partition(parameters), plan.clustering(parameters)
        partition, tombstones = self._partitions[name], self._tombstones
        if "TIMESTAMP" in plan.using:
            timestamp = plan.using["TIMESTAMP"](parameters)
        old = partition.get(key)
        if plan.verb == "DELETE":
            row = None
            if not by_paxos:
                tombstones[name, key] = max(timestamp, tombstones.get((name, key), -1))
            for doomed in [found for found in partition if found[: len(key)] == key]:
                if by_paxos or partition[doomed][0] <= timestamp:
                    del partition[doomed]
        else:
            row = {column: term(parameters) for column, term in plan.values.items()}
            # Paxos orders conditional writes. Among the others a tombstone wins a tie, and then the greater value.
            if not by_paxos:
                if timestamp <= max(tombstones.get((name, key), -1), tombstones.get((name, ()), -1)):
                    return
                if old and (timestamp, *row.values()) < (old[0], *old[2].values()):
                    return
            ttl = plan.using["TTL"](parameters) if "TTL" in plan.using else 0
            partition[key] = timestamp, (now // SECOND + ttl) * SECOND if ttl else _NEVER, row
        self._on_change(name[0], old and old[2], row, origin)


class _Plan:
    """A parsed statement. A term is a function of its parameters."""

    def __init__(self, cql):
        numbers = count()
        text = re.sub(r"\?", lambda _: f"${next(numbers)}", cql)
        match = next(filter(None, (re.fullmatch(form, text) for form in _FORMS)), None)
        assert match, f"the simulated Cassandra does not know this form of statement: {cql}"
        parts = defaultdict(str, {name: part for name, part in match.groupdict().items() if part})
        self.verb, table = parts["verb"], parts["table"]
        self.table, self.each = table, int(parts["each"] or 0)  # `each` goes with IN on the partition key
        self.columns = parts["columns"].split(", ")
        self.backwards, self.if_absent = bool(parts["backwards"]), bool(parts["if_absent"])
        self.limit = _term(parts["limit"]) if parts["limit"] else None
        self.using = {name: _term(term) for name, term in re.findall(r"(TIMESTAMP|TTL) (\S+)", parts["using"])}
        self.conditions = [_comparison(*found) for found in _relations(parts["condition"])]
        self.is_conditional = self.if_absent or bool(self.conditions)
        where = _relations(parts["where"])
        self.values = {name: _term(term) for name, sign, term in where + _relations(parts["set"]) if sign == "="}
        if self.verb == "INSERT":
            self.values = dict(zip(self.columns, map(_term, parts["values"].split(", ")), strict=True))
        if self.verb in ("INSERT", "UPDATE"):
            assert len(self.values) == len(TABLES[table][0].split(", ")), f"this writes part of a row: {cql}"
        head, *clustering = re.findall(r"\(.*\)|\w+", TABLES[table][1])
        partition = re.findall(r"\w+", head)
        self.filters = [_comparison(*found) for found in where if found[0] not in partition]
        self.partition = _tuple_of([lambda _: table, *(self.values[name] for name in partition if not self.each)])
        self.clustering = _tuple_of([self.values[name] for name in clustering if name in self.values])


@cache
def plan_of(query):
    return _Plan(query.value)


def _relations(text):
    return re.findall(r"(\(.*?\)|\w+) (=|<=?|>=?|IN) (\(.*?\)|[^\s,]+)", text)


def _comparison(columns, sign, term):
    return operator.itemgetter(*re.findall(r"\w+", columns)), _OPERATORS[sign], _term(term)


def _term(text):
    if "$" in text:
        return operator.itemgetter(*map(int, re.findall(r"\d+", text)))
    constant = text.strip("'") if text.startswith("'") else int(text)
    return lambda _: constant


def _tuple_of(terms):
    return lambda parameters: tuple([term(parameters) for term in terms])
