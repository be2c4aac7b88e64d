"""All output. Text never reaches Rich as markup, and what a terminal would act on is spelled out."""

import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from ..runtime.logs import log

_ALIGNED_ROWS = 1001  # a whole page and its header
_COLOURS = {
    "green": ("succeeded", "completed"),
    "cyan": ("running", "active"),
    "yellow": ("owed", "owing", "paused", "snoozed", "orphaned", "retrying"),
    "red": ("failed", "lost", "corrupt"),
    "dim": ("skipped", "cancelled"),
}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def inert(value: object) -> str:
    """One line, with control, format and other unprintable characters as Python escapes."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inert_lines(value: object, indent: str = "    ") -> str:
    """Later lines are indented, so that none can pass for a line of ours."""
    return f"\n{indent}".join(map(inert, str(value).rstrip().replace("\r\n", "\n").split("\n")))


def say(message: str = "", style: str = "") -> None:
    _console().print(Text(inert_lines(message), style), soft_wrap=True)


def warn(message: str, style: str = "yellow") -> None:
    _console(stderr=True).print(Text(inert_lines(message), style), soft_wrap=True)


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


@contextmanager
def logs_as_warnings() -> Iterator[None]:
    """Show what the library logs meanwhile as this command's own warnings."""
    handler = _WarningHandler(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def coloured(words: str) -> Text:
    """A status or an outcome, in the colour of its last word."""
    last = words.rpartition(" ")[2]
    return Text(inert(words), next((colour for colour, known in _COLOURS.items() if last in known), ""))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Rows are printed as they come. None is cut off or folded, so ids and times can be copied."""
    console, widths = _console(), defaultdict[int, int](int)
    lines = chain([[Text(header, "bold") for header in headers]] if headers else [], rows)
    while chunk := [list(map(_cell, line)) for line in islice(lines, _ALIGNED_ROWS)]:
        for cells in chunk:
            for column, (text, _) in enumerate(cells):
                widths[column] = max(widths[column], cell_len(text))
        segments = []
        for cells in chunk:
            for column, (text, style) in enumerate(cells):
                gap = "\n" if column == len(cells) - 1 else " " * (widths[column] - cell_len(text) + 2)
                segments += [Segment(text, style), Segment(gap)]
        console.print(Segments(segments), crop=False)


@contextmanager
def progress(label: str, counts: bool = True) -> Iterator[Callable[[int], None]]:
    """A running count on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text = "{task.description}: {task.completed:,}" if counts else "{task.description}"
    columns = SpinnerColumn(), TextColumn(text), TimeElapsedColumn()
    with Progress(*columns, console=_console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(label, total=None)
        yield lambda count: display.update(task, completed=count)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error, if that is a terminal. The function takes how much is done, and the total."""
    from rich.progress import Progress

    console = _console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()) as display:
        task = display.add_task(label, total=None)
        yield lambda done, total: display.update(task, completed=done, total=total)


def _cell(value: object) -> tuple[str, Style | None]:
    if isinstance(value, Text):
        return value.plain, Style.parse(str(value.style))
    return inert("-" if value is None else value), None


def _console(stderr: bool = False) -> Console:
    return _Console(stderr=stderr, markup=False, highlight=False)
