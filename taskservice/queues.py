"""The settings of a queue. They live in code; every node that serves a queue should share them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from .retry import Retry
from .run import Run

ErrorHook = Callable[[Run, BaseException], object]
Handler = Callable[[Any], Any]


@dataclass(frozen=True)
class Queue:
    name: str
    retry: Retry = field(default_factory=Retry)
    max_concurrency: int | None = None
    batch_size: int | None = None
    batch_wait: int | None = None
    payload_decoder: msgspec.json.Decoder[Any] | None = None
    on_error: ErrorHook | None = None
    in_process: bool = False

    def decode_payload(self, payload: bytes) -> Any:
        assert self.payload_decoder is not None
        try:
            return self.payload_decoder.decode(payload)
        except msgspec.ValidationError as error:
            raise ValueError(f"the payload does not fit the payload_type of queue {self.name!r}: {error}") from None
