"""Printing a listing: one page, or all of them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Annotated, TypeVar

import typer

from ..api.views import Page
from ..repository.paging import MAX_PAGE_SIZE
from .documents import print_json
from .terminal import progress, table, warn

T = TypeVar("T")
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, max=MAX_PAGE_SIZE, metavar="N", help="Rows on a page.")]
Token = Annotated[str | None, typer.Option("--page", metavar="TOKEN", help="Go on from an earlier page.")]
Everything = Annotated[bool, typer.Option("--all", help="Every page.")]


def pages_of(fetch: Callable[..., Page[T]], limit: int, token: str | None, everything: bool) -> Iterator[Page[T]]:
    while True:
        page = fetch(page_size=MAX_PAGE_SIZE if everything else limit, token=token)
        token = page.next
        yield page
        if not (everything and token):
            return


def print_pages_as_json(pages: Iterator[Page[T]]) -> None:
    items: list[T] = []
    with progress("Reading") as advance:
        for page in pages:
            items += page.items
            advance(len(items))
    print_json({"items": items, "next": page.next})


def print_pages(
    pages: Iterator[Page[T]],
    headers: Sequence[str],
    row: Callable[[T], Sequence[object]],
    if_empty: str,
    total: Callable[[], str] | None = None,
) -> None:
    """`total` words the length of the whole list. It is asked only if there is more than was printed."""
    page = next(pages)

    def items() -> Iterator[T]:
        nonlocal page
        yield from page
        for page in pages:
            yield from page

    # A filter can leave a page empty although later ones have rows.
    rows = map(row, items())
    if (first := next(rows, None)) is not None:
        table(headers, chain([first], rows))
    else:
        warn("No match so far: the search stopped early." if page.next else if_empty, "")
    if page.next and total:
        warn(total(), "dim")
    offer_more(page.next)


def offer_more(token: str | None) -> None:
    if token:
        warn(f"There is more: add --all, or --page {token}", "dim")
