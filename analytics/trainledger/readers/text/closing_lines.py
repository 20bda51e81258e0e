"""Keeps the lines above each ending and at the end of a log, for the general signatures.

Their words are too common to look for in every line, and mean little anywhere else.
"""

import numpy as np
import polars as pl

from trainledger.arrays import concatenated_ranges
from trainledger.readers.io.lines import Lines, Rows, sorted_unique
from trainledger.readers.text.grammar import MatchedEvent
from trainledger.records import Event, table
from trainledger.signatures import CLOSING_LINES

_CHARS = 600


class ClosingLines:
    """Collects those lines during a scan."""

    def __init__(self) -> None:
        self._kept: dict[int, str] = {}
        self._last: list[tuple[int, str]] = []

    def read(self, lines: Lines, events: list[MatchedEvent]) -> None:
        """Takes the lines of a block that lie above its endings, and its last ones."""
        if ends := [event.line - lines.first for event in events if event.kind == Event.END]:
            if (earlier := CLOSING_LINES - min(ends)) > 0:
                self._kept.update(self._last[-earlier:])
            stops = np.array(ends, np.int64) + 1
            starts = np.maximum(0, stops - 1 - CLOSING_LINES)
            rows = sorted_unique(concatenated_ranges(starts, stops - starts))
            self._kept.update(_numbered(lines, rows))
        last = np.arange(max(0, len(lines) - CLOSING_LINES), len(lines))
        self._last = [*self._last, *_numbered(lines, last)][-CLOSING_LINES:]

    def lines(self) -> list[tuple[int, str]]:
        """Returns the number and the text of each, in order."""
        return sorted((self._kept | dict(self._last)).items())


def _numbered(lines: Lines, rows: Rows) -> list[tuple[int, str]]:
    visible = (text.rstrip().rpartition("\r")[2][:_CHARS] for text in lines.texts(rows))
    return list(zip(lines.numbers(rows).tolist(), visible, strict=True))


def merged(signals: pl.DataFrame, closing: pl.DataFrame | None) -> pl.DataFrame:
    """Adds the general signals of the lines that have no other."""
    if closing is None:
        return signals
    both = [table("signals", frame) for frame in (signals, closing) if frame.height]
    return pl.concat(both).unique("line", keep="first").sort("line")
