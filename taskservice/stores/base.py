"""The protocol between the engine and a store."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from ..errors import SchemaError
from ..model.record import Chunk, Record

SCHEMA_VERSION = 1


class Due(Struct, array_like=True, gc=False):
    """A hint that a task wants a node at `wake`. Only its record says whether it still does."""

    id: str
    handler: str
    wake: int
    rank: int
    rev: int = 0


class Delete:
    """What a decision returns to remove its record."""


DELETE = Delete()
Decide = Callable[[str, Record | None], Record | Delete | None]
Position = tuple[int, str]


class Change(NamedTuple):
    """A record around a call to `change`. If the decision was to leave it, both are one object."""

    before: Record | None
    after: Record | None


class Store(Protocol):
    """Any method may raise `StoreError`. `due` and `tidy` belong to one thread; the rest are thread safe."""

    description: str  # names the store, without secrets
    idle_poll: float  # seconds between an idle node's calls to `due`: its CPU against the wait of a new job

    def connect(self) -> None:
        """Reach the store and check or create its schema. Other methods do this as needed."""

    def schema(self) -> list[str]:
        """The statements that create the schema."""

    def ping(self) -> None: ...

    def close(self) -> None: ...

    def stop_scanning(self) -> None:
        """Forget what `due` and `tidy` have gathered: this process runs no node now."""

    def read(self, ids: Sequence[str]) -> dict[str, Record]: ...

    def change(
        self,
        ids: Sequence[str],
        decide: Decide,
        known: Mapping[str, Record | None] | None = None,
        confirm: bool = False,
    ) -> dict[str, Change]:
        """Replace each record by what `decide` makes of it, atomically for each id.

        `decide` is called again if the record changed meanwhile. `known` holds guesses that save
        a read. With `confirm`, a record that is left as it was is also sure to be found when due.
        """

    def due(self, queue: str, handlers: Collection[str], horizon: int, limit: int) -> list[Due]:
        """Tasks that wake by `horizon`: the oldest `limit` at least, in the order to claim them."""

    def earliest(self, queue: str, handlers: Collection[str] | None) -> Due | None:
        """The task that wakes first, of those handlers or of any."""

    def tidy(self, queue: str, handlers: Collection[str], served: Collection[str]) -> bool:
        """Do some of the queue's upkeep, and say whether more is waiting.

        `handlers` are this node's, and `served` those of all nodes.
        """

    def page(self, shelf: str, after: Position | None, limit: int, backwards: bool = False) -> list[Record]:
        """Up to `limit` records of a shelf, strictly beyond `after`, in the order of travel."""

    def count(self, shelf: str) -> int: ...

    def chunk(self, id: str, rev: int) -> Chunk | None:
        """Ledger lines that `change` archived when it saw `Record.archived` move."""

    def drop_expired(self) -> bool:
        """Remove some chunks and node reports that have expired, and say whether more are waiting."""

    def note(self, key: str) -> tuple[int, bytes] | None:
        """The version and value of a small shared variable."""

    def swap_note(self, key: str, version: int | None, value: bytes | None) -> bool:
        """Write or remove a note if it has that version. False can also mean that it applied."""

    def report_node(self, node: str, report: bytes | None, expiry: int) -> None:
        """Publish a node's report until `expiry`, or withdraw it."""

    def node_reports(self) -> list[bytes]: ...


def archived_chunk(before: Record | None, after: Record, expires: int) -> Chunk | None:
    if before is None or after.archived == before.archived or after.archived != before.rev:
        return None
    return Chunk(before.log, before.logged, before.archived, expires)


def check_version(found: int | None, description: str) -> None:
    if found is None:
        raise SchemaError(f"{description} has no schema yet: run `taskservice migrate`")
    if found > SCHEMA_VERSION:
        raise SchemaError(
            f"{description} has schema version {found}, newer than the version {SCHEMA_VERSION} "
            "that this taskservice knows: upgrade taskservice"
        )


def edit_note(store: Store, key: str, edit: Callable[[bytes | None], bytes | None]) -> bytes | None:
    """Apply `edit`, which must be idempotent, and return the value it settled on."""
    while True:
        version, value = store.note(key) or (None, None)
        edited = edit(value)
        if edited == value or store.swap_note(key, version, edited):
            return edited
