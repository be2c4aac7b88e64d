"""The part of every store that makes records whole as they are read, and lays out their pages as they are written."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from ..errors import StoreError
from ..model import pages
from ..model.codec import corrupt, pack
from ..model.record import Page, Record
from .protocols import Change, Decide, Delete, Position

_CACHED_BYTES = 16 * 1024 * 1024
_TRIES = 30


class PageCache:
    """A page's key is a hash of its contents, so none is ever out of date. Any thread may use it."""

    def __init__(self) -> None:
        self.contents: dict[int, pages.Items] = {}
        self._bytes = 0

    def add(self, key: int, items: pages.Items, size: int) -> None:
        if self._bytes > _CACHED_BYTES:
            self.contents, self._bytes = {}, 0
        self.contents[key] = items
        self._bytes += size


class PagedRecords(ABC):
    """A store implements the methods below for records as they are stored, which may lack their pages.

    Its `_change` must write `pages.changed_rows` in the same conditional write as the record.
    """

    description: str
    page_cache: PageCache

    @abstractmethod
    def _read(self, ids: Sequence[str]) -> dict[str, Record]: ...

    @abstractmethod
    def _page(self, listing: str, after: Position | None, limit: int, backwards: bool) -> list[Record]: ...

    @abstractmethod
    def _change(
        self,
        ids: Sequence[str],
        decide: Decide,
        known: Mapping[str, Record | None],
        *,
        by_user: bool,
        reindex: bool,
        skip_locked: bool,
    ) -> dict[str, Change]: ...

    @abstractmethod
    def child_rows(self, id: str, keys: Sequence[int]) -> dict[int, bytes]:
        """Those that exist."""

    def read(self, ids: Sequence[str]) -> dict[str, Record]:
        records = self._read(ids)
        for record in [record for record in records.values() if record.lacks_pages]:
            del records[record.id]
            if whole := self._whole(record, {}):
                records[record.id] = whole
        return records

    def page(self, listing: str, after: Position | None, limit: int, backwards: bool = False) -> list[Record]:
        records = self._page(listing, after, limit, backwards)
        return [whole for record in records if (whole := self._whole(record, {}) if record.lacks_pages else record)]

    def change(
        self,
        ids: Sequence[str],
        decide: Decide,
        known: Mapping[str, Record | None] | None = None,
        *,
        by_user: bool = False,
        reindex: bool = False,
        skip_locked: bool = False,
    ) -> dict[str, Change]:
        loaded: dict[int, pages.Items | None] = {}

        def decide_whole(id: str, old: Record | None) -> Record | Delete | None:
            # A decision may be made inside a transaction, so pages are not read here but before the next try.
            if old is not None and old.lacks_pages and not self._complete(old, loaded):
                return None
            new = decide(id, old)
            if isinstance(new, Record):
                pages.lay_out(old, new)
            return new

        done: dict[str, Change] = {}
        for _ in range(_TRIES):
            done |= self._change(
                ids, decide_whole, known or {}, by_user=by_user, reindex=reindex, skip_locked=skip_locked
            )
            undecided = [old for id in ids if id in done and (old := done[id].before) and old.lacks_pages]
            if not undecided:
                return done
            ids, known = [record.id for record in undecided], None
            for record in undecided:
                del done[record.id]
                self._whole(record, loaded)
        raise StoreError(f"{self.description}: task {ids[0]!r} keeps changing while its child rows are read")

    def _whole(self, record: Record, loaded: dict[int, pages.Items | None]) -> Record | None:
        """That record or a later revision, with its pages. None if it has been deleted. It adds those to `loaded`."""
        for _ in range(_TRIES):
            cached = self.page_cache.contents
            loaded.update((page.key, cached[page.key]) for page in record.pages if page.key in cached)
            missing = self._load(record.id, [page for page in record.pages if page.key not in loaded], loaded)
            # A write since the record was read may have replaced a page. If there has been none, the page is lost.
            latest = self._read([record.id]).get(record.id) if missing else record
            if latest is None or not latest.lacks_pages:
                return latest
            if latest.rev == record.rev:
                loaded.update(dict.fromkeys(missing))
                self._complete(record, loaded)
                return record
            record = latest
        raise StoreError(f"{self.description}: task {record.id!r} keeps changing while its child rows are read")

    def _load(self, id: str, wanted: Iterable[Page], loaded: dict[int, pages.Items | None]) -> list[int]:
        """Returns the keys of the pages that are missing or damaged."""
        by_key = {page.key: page for page in wanted}
        for key, data in self.child_rows(id, list(by_key)).items() if by_key else ():
            if (items := pages.decode_page(by_key[key], data)) is not None:
                loaded[key] = items
                self.page_cache.add(key, items, len(data))
        return [key for key in by_key if key not in loaded]

    def _complete(self, record: Record, loaded: Mapping[int, pages.Items | None]) -> bool:
        """Make the record whole in place, if its pages are at hand. If one is known to be lost, it becomes corrupt."""
        cached = self.page_cache.contents
        if not all(page.key in loaded or page.key in cached for page in record.pages):
            return False
        contents = {page.key: items for page in record.pages if (items := cached.get(page.key) or loaded[page.key])}
        if len(contents) == len(record.pages):
            pages.make_whole(record, contents)
            return True
        stand_in = corrupt(record.id, record.rev, pack(record), "one of its child rows is missing or damaged")
        for name in Record.__struct_fields__:
            setattr(record, name, getattr(stand_in, name))
        return True
