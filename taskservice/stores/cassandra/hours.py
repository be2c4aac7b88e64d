"""The `hours` table: which hourly partitions of a list hold anything."""

from collections.abc import Iterable, Iterator, Sequence

from .cql import Query, Request, Session, in_lists, request, run_all, run_one
from .seal import MAX_SKEW

_PAGE = 200
_MOST_REMEMBERED = 10_000

Hour = tuple[str, int]


class Hours:
    """An index of the hourly partitions of agendas and listings. It skips writing an hour that it has written."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._written: set[Hour] = set()

    def additions(self, hours: Iterable[Hour]) -> list[Request]:
        return [request(Query.ADD_HOUR, *hour) for hour in hours if hour not in self._written]

    def restorations(self, hours: Iterable[Hour]) -> list[Request]:
        """For hours that a node may just have dropped. They are dated ahead, because its clock may be."""
        return [request(Query.RESTORE_HOUR, *hour, self._session.timestamp() + 2 * MAX_SKEW) for hour in hours]

    def remember(self, hours: Iterable[Hour]) -> None:
        if len(self._written) > _MOST_REMEMBERED:
            self._written = set()
        self._written.update(hours)

    def drop(self, name: str, hour: int) -> None:
        self._written.discard((name, hour))
        run_one(self._session, Query.DROP_HOUR, name, hour)

    def occupied(self, names: Sequence[str]) -> set[str]:
        """Those of the lists that have an hour."""
        requests = [request(Query.LISTS_WITH_HOURS, some) for some in in_lists(names)]
        return {name for rows in run_all(self._session, requests) for (name,) in rows}

    def walk(self, name: str, start: int, backwards: bool = False) -> Iterator[int]:
        query = Query.HOURS_BACK_FROM if backwards else Query.HOURS_FROM
        while True:
            rows = run_one(self._session, query, name, start, _PAGE)
            yield from (hour for (hour,) in rows)
            if len(rows) < _PAGE:
                return
            start = rows[-1][0] + (-1 if backwards else 1)
