"""What the demo and its nodes tell each other, as lines of JSON."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

HANDLER = "demo"
LEASE = 3


class Orders(Struct):
    url: str
    queue: str
    folder: str


class Sighting(Struct, frozen=True):
    """`ran` and `hung` come from inside the handler; the outcomes, once the store has accepted them."""

    kind: Literal["ready", "ran", "hung", "succeeded", "failed", "lost", "exited"]
    node: str
    at: datetime
    task: str = ""
    slice: datetime | None = None
    attempt: int = 0
    token: int = 0
