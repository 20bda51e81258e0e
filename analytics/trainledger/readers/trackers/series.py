"""Reads an extract's lines into a series of values for each metric."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
import numpy as np
import polars as pl

from trainledger.readers.trackers.entries import About, Status, TrackerEntry

_DATES_S = (1e8, 7.3e9)
_decode = msgspec.json.Decoder(TrackerEntry).decode


@dataclass
class Extracted:
    """Holds what an extract says. Each part begins with its line's number."""

    tracker: str = ""
    run: str = ""
    lines: int = 0
    rejected: list[int] = field(default_factory=list)
    damaged: list[int] = field(default_factory=list)
    """The lines that report damage to the tracker's own file."""
    statuses: list[tuple[int, float, Status]] = field(default_factory=list)
    about: list[tuple[int, About]] = field(default_factory=list)
    _values: dict[str, "array[float]"] = field(
        default_factory=lambda: defaultdict(lambda: array("d"))
    )
    _times: "array[float]" = field(default_factory=lambda: array("d"))

    @property
    def metrics(self) -> list[str]:
        return list(self._values)

    @property
    def start(self) -> float:
        """Its earliest time; infinity if it has none."""
        return min([*self._times[1::3], *(time for _, time, _ in self.statuses)], default=math.inf)

    def count(self, metric: str) -> int:
        return len(self._values[metric]) // 4

    def series(self, metric: str) -> pl.DataFrame:
        """Returns a metric's `line`, `time`, `step` and `value`, in order of time."""
        return _frame(self._values[metric], "value")

    def signs_of_life(self) -> pl.DataFrame:
        """Returns the `line`, `time` and `step` of every line with a time but no status."""
        return _frame(self._times)

    def add(self, entry: TrackerEntry) -> None:
        if entry.tracker:
            self.tracker, self.run = self.tracker or entry.tracker, self.run or entry.run
        elif entry.about:
            self.about.append((self.lines, entry.about))
        elif entry.damaged_at is not None:
            self.damaged.append(self.lines)
        elif not _DATES_S[0] < (time := entry.time or 0.0) < _DATES_S[1]:
            raise ValueError("no date")
        elif entry.status:
            self.statuses.append((self.lines, time, entry.status))
        else:
            is_counted = entry.step is not None and abs(entry.step) < 2**53
            row = (self.lines, time, float(entry.step or 0) if is_counted else math.nan)
            self._times.extend(row)
            for metric, value in entry.metrics.items():
                measured = (*row, float(value))
                self._values[metric].extend(measured)


def read(chunks: Iterable[bytes]) -> Extracted:
    found = Extracted()
    for chunk in chunks:
        for line in chunk.removesuffix(b"\n").split(b"\n"):
            found.lines += 1
            try:
                found.add(_decode(line))
            except (ValueError, RecursionError, msgspec.MsgspecError):
                found.rejected += [found.lines] if line.strip() else []
    return found


def _frame(values: "array[float]", *more: str) -> pl.DataFrame:
    names = ["line", "time", "step", *more]
    frame = pl.DataFrame(np.array(values).reshape(-1, len(names)), names, orient="row")
    counted = pl.col("step").fill_nan(None).cast(pl.Int64)
    return frame.with_columns(pl.col("line").cast(pl.UInt32), counted).sort("time", "line")
