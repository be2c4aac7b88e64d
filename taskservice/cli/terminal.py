"""All output. Text reaches Rich only as `Text`, with what a terminal would act on spelled out."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

_UNWRAPPED = 10_000_000
_COLOURS = {
    "green": ("succeeded", "completed"),
    "cyan": ("running", "active"),
    "yellow": ("owed", "owing", "paused", "snoozed", "orphaned"),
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


def coloured(words: str) -> Text:
    """A status or an outcome, in the colour of its last word."""
    last = words.rpartition(" ")[2]
    return Text(inert(words), next((colour for colour, known in _COLOURS.items() if last in known), ""))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], show_header: bool = True) -> None:
    """With no headers, a list of names and values. Nothing is cut off or folded, so ids and times can be copied."""
    grid = Table(box=None, pad_edge=False, show_header=show_header and bool(headers), header_style="bold")
    for header in headers or ("", ""):
        grid.add_column(header, overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(inert("-" if cell is None else cell)) for cell in row))
    console = _console()
    console.size = _UNWRAPPED, 1
    with console.capture() as capture:
        console.print(grid)
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in capture.get().splitlines())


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


def _console(stderr: bool = False) -> Console:
    return _Console(stderr=stderr, markup=False, highlight=False)
