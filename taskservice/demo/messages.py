"""What the demo and its nodes tell each other, as lines of JSON."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

HANDLER = "demo"
ORDER_HANDLER = "demo-order"
FATAL_STEP = "pack"  # the first node to reach it hangs, and is killed
SIGNAL = "shipped"
LEASE = 3


class Orders(Struct):
    url: str
    queue: str
    folder: str


class Sighting(Struct, frozen=True):
    """`ran`, `stepped` and `hung` come from inside the handler; the outcomes, once the store has accepted them."""

    kind: Literal["ready", "ran", "stepped", "hung", "succeeded", "snoozed", "failed", "lost", "exited"]
    node: str
    at: datetime
    task: str = ""
    slice: datetime | None = None
    attempt: int = 0
    token: int = 0
    step: str = ""
