"""The settings of a queue, as one process has them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from ..model.limits import StartRate
from ..model.record import Backoff, Definition
from ..timing.times import Duration, optional_micros
from . import conversion
from .checks import check_count, check_name
from .comparison import check_same
from .payloads import is_still, read_payload
from .rate import Rate, check_rate
from .retry import Retry, backoff_of
from .run import Run

ErrorHook = Callable[[Run, BaseException], object]
Handler = Callable[[Any], Any]


@dataclass(frozen=True)
class Queue:
    name: str
    retry: Backoff = field(default_factory=lambda: backoff_of(Retry()))
    max_concurrency: int | None = None
    batch_size: int | None = None
    batch_wait: int | None = None
    payload_decoder: msgspec.json.Decoder[Any] | None = None
    on_error: ErrorHook | None = None
    in_process: bool = False
    version: int | None = None  # None if this process has not configured the queue
    workers: int | None = None
    rate_limit: StartRate | None = None
    group_concurrency: int | None = None
    group_rate: StartRate | None = None
    names_retry: bool = field(default=False, compare=False)  # `retry` was given, and is not just the default

    @cached_property
    def limits_groups(self) -> bool:
        return self.group_concurrency is not None or self.group_rate is not None

    @cached_property
    def most_in_a_group(self) -> int | None:
        """How many calls of one group its limits could let start at once."""
        rate = self.group_rate.starts if self.group_rate else None
        return min(filter(None, (self.group_concurrency, rate)), default=None)

    @cached_property
    def has_limits(self) -> bool:
        """Whether its calls need permits."""
        return self.limits_groups or self.max_concurrency is not None or self.rate_limit is not None

    @property
    def is_strict(self) -> bool:
        return self.max_concurrency == 1

    def keeps_order(self, group: str) -> bool:
        """Whether that group's jobs run one at a time, and so must start in the order in which they fell due."""
        return self.is_strict or (self.group_concurrency == 1 and group != "")

    def decode_payload(self, payload: bytes, definition: Definition = Definition()) -> Any:  # noqa: B008
        assert self.payload_decoder is not None
        return read_payload(self.payload_decoder, payload, definition, self.name)

    def checked_definition(self, payload: bytes, definition: Definition, given: Any) -> Definition:
        """Raise `ValueError` unless the payload would arrive whole. Nodes then only verify that it still does."""
        verified = replace(definition, payload_check="fields")
        arrived = self.decode_payload(payload, definition if definition.payload_check == "values" else verified)
        # A caller may have changed its object since it made the task, and the object then says nothing about it.
        if given is not None and is_still(given, payload):
            try:
                check_same(given, arrived)
            except ValueError as error:
                raise ValueError(f"the payload does not fit the payload_type of queue {self.name!r}: {error}") from None
        return verified


def configured_queue(
    name: str,
    *,
    retry: Retry | None,
    max_concurrency: int | None,
    batch_size: int | None,
    batch_wait: Duration | None,
    payload_type: Any,
    on_error: ErrorHook | None,
    executor: str,
    version: int,
    workers: int | None,
    rate_limit: Rate | None,
    group_concurrency: int | None,
    group_rate: Rate | None,
) -> Queue:
    """Check the arguments of `TaskService.queue`."""
    name = check_name(name, "queue")
    if retry is not None and not isinstance(retry, Retry):
        raise TypeError(f"retry must be a Retry, not {type(retry).__name__}")
    if batch_wait is not None and batch_size is None:
        raise ValueError("batch_wait needs a batch_size")
    if on_error is not None and (not callable(on_error) or inspect.iscoroutinefunction(on_error)):
        raise TypeError("on_error must be a plain function that takes a run and an exception")
    if batch_size is not None and (group_concurrency, group_rate) != (None, None):
        limit = "group_rate" if group_concurrency is None else "group_concurrency"
        raise ValueError(f"batch_size cannot go with {limit}: a batch mixes groups")
    kind = str(executor).strip().lower()
    if kind not in ("thread", "process"):
        raise ValueError(f"executor must be 'thread' or 'process', not {executor!r}")
    return Queue(
        name,
        backoff_of(retry or Retry()),
        None if max_concurrency is None else check_count(max_concurrency, "max_concurrency", 1, 1_000_000),
        None if batch_size is None else check_count(batch_size, "batch_size", 1, 10_000),
        optional_micros(batch_wait, "batch_wait", allow_zero=True),
        None if payload_type is None else conversion.decoder(payload_type),
        on_error,
        kind == "process",
        check_count(version, "version", 0, 2**62),
        None if workers is None else check_count(workers, "workers", 1, 2000),
        check_rate(rate_limit, "rate_limit"),
        None if group_concurrency is None else check_count(group_concurrency, "group_concurrency", 1, 1_000_000),
        check_rate(group_rate, "group_rate"),
        names_retry=retry is not None,
    )
