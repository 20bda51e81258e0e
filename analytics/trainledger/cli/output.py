"""What commands print: one JSON document, or a summary in which users' text stays text."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from trainledger.units import UNKNOWN, when
from trainledger.views.common.encoding import printable, to_json

_FIGURE = re.compile(r"[-−+$]*[\d.,]+(%|×|$| \w+$)")


def print_json(document: dict[str, Any]) -> None:
    """Prints a document as JSON."""
    print(to_json(document))


def say(text: str = "") -> None:
    """Prints a line, without control characters."""
    print(printable(text))


def log(text: str) -> None:
    """Prints a line after the time, and flushes it, for a command that keeps running."""
    say(f"{when(time.time())}  {text}")
    sys.stdout.flush()


def warn(warnings: Iterable[str]) -> None:
    """Prints each warning to standard error."""
    for warning in warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    """Prints a table from one mapping for each row."""
    print_table(list(rows[0]), [list(row.values()) for row in rows])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints aligned columns, those of numbers to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    table = Table(box=None, header_style="bold")
    for index, title in enumerate(header):
        numeric = 2 * sum(bool(_FIGURE.match(row[index])) for row in cells) >= max(
            1, sum(row[index] not in ("", UNKNOWN) for row in cells)
        )
        table.add_column(Text(title), justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields `report(done, total)`, which draws a bar while standard error is a terminal."""
    with stages() as report:
        yield partial(report, label)


@contextmanager
def stages() -> Iterator[Callable[[str, int, int], None]]:
    """Yields `report(label, done, total)`, which draws a bar for work that has several stages."""
    if not sys.stderr.isatty():
        yield lambda label, done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, visible=False)
        yield lambda label, done, total: bar.update(
            task, description=label, completed=done, total=total, visible=True
        )
