"""Promise 14 under chaos: an order is reserved and charged, waits for its parcel, and asks for a review.

Each of those steps inserts a row and calls `run.succeed_in`. Run `python -m tests.chaos.effects --help`.
"""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from taskservice import Retry, Task
from tests.support import wait_until

STEPS = ("reserve", "charge", "review")


def fulfil(run, write_effect):
    for step in ("reserve", "charge"):
        run.step(step, write_effect, run, step)
    parcel = run.receive("shipped")
    run.step("review", write_effect, run, "review")
    return parcel


class Orders:
    """Some parcels are reported before their order waits for them, some after, and each of them twice."""

    def __init__(self, client, seed):
        self._client = client
        self._random = random.Random(seed)
        self._numbers = count()
        # On SQLite a frozen node may be holding the file's lock, so the thread that thaws it must not write.
        self._shop = ThreadPoolExecutor(1)
        self._batches = []
        self._ids = []

    def add(self):
        if all(batch.done() for batch in self._batches[-1:]):
            self._batches.append(self._shop.submit(self._order_and_ship))

    def finish(self):
        """Returns the key of each effect that is due."""
        self._shop.shutdown()
        for batch in self._batches:
            batch.result()
        self._ship(self._ids[-3:])
        wait_until(lambda: not any(self._client.jobs(status=status) for status in ("waiting", "active")), 120)
        assert [self._client.get(id).result for id in self._ids] == [f"parcel of {id}" for id in self._ids]
        return {f"{id}/{step}" for id in self._ids for step in STEPS}

    def _order_and_ship(self):
        earlier, new = self._ids[-3:], [f"order{next(self._numbers)}" for _ in range(3)]
        self._client.enqueue_many([Task("order", id=id, retry=Retry(1000, wait=0)) for id in new]).run()
        self._ids += new
        self._ship([*earlier, self._random.choice(new)])

    def _ship(self, ids):
        for id in ids * 2:
            self._client.send(id, "shipped", f"parcel of {id}", key="parcel")
