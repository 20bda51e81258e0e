"""Completes the times of one log from what the log itself says."""

import numpy as np
import polars as pl

from trainledger.clocks.timestamps import CODES, Stamps, Times, with_years
from trainledger.readers.text.grammar import Mark
from trainledger.records import Clock, Event

_LOCAL, _UTC, _YEARLESS = CODES[Clock.LOCAL], CODES[Clock.UTC], CODES[Clock.YEARLESS]


def times_of(marks: list[Mark]) -> pl.DataFrame:
    """`line`, `time` and `clock`."""
    times = Times(
        time=np.array([mark.time for mark in marks], dtype=np.float64),
        clock=np.array([mark.clock for mark in marks], dtype=np.int8),
        spelt_month=np.empty(0, np.bool_),
    )
    return pl.DataFrame([pl.Series("line", [m.line for m in marks], pl.UInt32), *times.columns()])


def dated(marks: list[Mark], frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Gives yearless stamps, in `marks` and `frames`, the year of the nearest dated line."""
    stamped = [frame for frame in frames if "clock" in frame.columns]
    yearless = [mark for mark in marks if mark.clock == _YEARLESS]
    known = [mark for mark in marks if mark.clock in (_LOCAL, _UTC)]
    known = [mark for mark in known if mark.kind != Event.WRAPPER_START] or known
    thinned = (frame.select("line", "time", "clock").gather_every(50) for frame in stamped)
    anchors = pl.concat([times_of(known), *thinned])
    for mark, (_, time, clock) in zip(
        yearless, with_years(times_of(yearless), anchors).iter_rows(), strict=True
    ):
        mark.time, mark.clock = time, CODES[Clock(clock)]
    return [with_years(frame, anchors) if "clock" in frame.columns else frame for frame in frames]


def stated_zone(marks: list[Mark]) -> tuple[str | None, str | None]:
    """The zone in the job script's lines, and an abbreviation there that several zones share."""
    texts = [mark.value for mark in marks if mark.kind == Event.WRAPPER_START][:20]
    stamps = Stamps()
    if texts:
        stamps.read(pl.Series(texts, dtype=pl.String))
    return stamps.zone, stamps.unclear_zone
