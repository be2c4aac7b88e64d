"""The `hours` table: which hourly partitions of a list hold anything."""

from collections.abc import Iterable, Iterator

from .cql import Query, Request, Session, request, run_one

_PAGE = 200
_MOST_REMEMBERED = 10_000

Hour = tuple[str, int]


class Hours:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._written: set[Hour] = set()

    def additions(self, hours: Iterable[Hour]) -> list[Request]:
        return [request(Query.ADD_HOUR, *hour) for hour in hours if hour not in self._written]

    def remember(self, hours: Iterable[Hour]) -> None:
        if len(self._written) > _MOST_REMEMBERED:
            self._written = set()
        self._written.update(hours)

    def forget(self, hours: Iterable[Hour]) -> None:
        self._written.difference_update(hours)

    def drop(self, name: str, hour: int) -> None:
        self.forget([(name, hour)])
        run_one(self._session, Query.DROP_HOUR, name, hour)

    def walk(self, name: str, start: int, backwards: bool = False) -> Iterator[int]:
        query = Query.HOURS_BACK_FROM if backwards else Query.HOURS_FROM
        while True:
            rows = run_one(self._session, query, name, start, _PAGE)
            yield from (hour for (hour,) in rows)
            if len(rows) < _PAGE:
                return
            start = rows[-1][0] + (-1 if backwards else 1)
