"""Shortening ids that are shown together, so that what tells them apart stays."""

import re
from collections.abc import Iterable

from .words import visible

_WORD = re.compile(r"[^\W_]+")


def labels(ids: Iterable[str], most: int) -> dict[str, str]:
    texts = {id: visible(id) for id in ids}
    return {id: _label(text, texts.values(), most) for id, text in texts.items()}


def _label(text: str, others: Iterable[str], most: int) -> str:
    if len(text) <= most:
        return text
    last = len(text) - 1
    forks = sorted({_fork(text, other) for other in others if other != text}, reverse=True)
    words = [word.span() for word in _WORD.finditer(text)]
    around = [
        sorted(range(start, end), key=lambda index: abs(index - fork))
        for fork in forks
        for start, end in words
        if start <= fork <= end
    ]
    ends = [index for step in range(most) for index in (step, last - step)]
    kept: set[int] = set()
    for wanted in (forks, *around, ends):
        for index in wanted:
            if len(_with_gaps(text, kept | {index})) > most:
                break
            kept.add(index)
    return _with_gaps(text, kept)


def _fork(text: str, other: str) -> int:
    """The first place in `text` at which the two differ."""
    differing = (index for index, character in enumerate(text) if other[index : index + 1] != character)
    return next(differing, len(text) - 1)


def _with_gaps(text: str, kept: set[int]) -> str:
    shown = "".join("…" * (index > 0 and index - 1 not in kept) + text[index] for index in sorted(kept))
    return shown if len(text) - 1 in kept else f"{shown}…"
