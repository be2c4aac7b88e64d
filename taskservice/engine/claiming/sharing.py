"""Dividing due work between nodes. Each takes its own share first, and any may take what its owner has left."""

from bisect import bisect_right
from operator import itemgetter

from ...stores.protocols import Due
from ..cluster.membership import Membership
from .estimates import BURST

# Work in another node's share is left to it for this long.
HEAD_START = 100_000


def in_claim_order(membership: Membership, queue: str, hints: list[Due], now: int) -> tuple[list[Due], int | None]:
    """The hints that this node may take now, and how long until it may take another."""
    mine, others, waits = [], [], []
    for hint in hints:
        if membership.owns(queue, hint.handler, hint.id):
            mine.append((hint.wake, hint))
            continue
        # Work that was already overdue when it was written has waited for its owner only since then.
        open_to_all = (hint.rev if hint.wake < hint.rev <= now else hint.wake) + HEAD_START
        if open_to_all <= now:
            others.append((hint.wake + HEAD_START, hint))
        else:
            waits.append(open_to_all - now)
    # A helper starts from the far end of a burst, so that it does not race the owner for the same tasks.
    ordered = sorted(mine + others[::-1], key=itemgetter(0))
    if len(mine) > BURST:
        # By the end of so large a share, the owners will have taken most of the rest. The next poll finds what is left.
        last = max(map(itemgetter(0), mine))
        ordered = ordered[: bisect_right(ordered, last, key=itemgetter(0))]
    return [hint for _, hint in ordered], min(waits, default=None)


def head_start(membership: Membership, queue: str, handler: str) -> int:
    """All of a handler's batches have one owner, or nodes would split the jobs of one batch between them."""
    return 0 if membership.size == 1 or membership.owns(queue, handler, handler) else HEAD_START
