"""The steps that a node has run, for either system. A job calls `note_start` once its last step is stored."""

import time


class StepLog:
    def __init__(self, url):
        super().__init__(url)
        self._steps = []

    def note_step(self, key: str, number: int) -> int:
        """The whole of a step."""
        self._steps.append((key, number, time.time()))
        return number

    def steps(self):
        return self._steps
