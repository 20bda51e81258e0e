"""Times steps whose lines give the time elapsed, or the time of day, in place of a stamp."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trainledger.clocks.timestamps import CODES, NO_CLOCK
from trainledger.notices import Notice, notice
from trainledger.readers.text.grammar import Mark
from trainledger.records import CLOCK, Clock, Event
from trainledger.units import DAY, HOUR, MINUTE

_PLACED, _UNPLACED = notice("elapsed_time_placed"), notice("launches_without_stamps")
_ELAPSED = pl.col("elapsed_s")


def is_the_clock(steps: pl.DataFrame) -> bool:
    if "elapsed_s" not in steps.columns:
        return False
    return steps["elapsed_s"].null_count() < steps.height / 2 < steps["time"].null_count()


def past_midnight(steps: pl.DataFrame) -> pl.DataFrame:
    """Lets a time of day run on into the next day."""
    seconds = _seconds(steps)
    turned = (np.diff(seconds) < -20 * HOUR) & (seconds[:-1] < DAY)
    turned &= (np.diff(steps["step"].to_numpy()) > 0) & (seconds[:-1] > DAY - HOUR)
    return steps.with_columns(_ELAPSED + pl.Series(np.append(0, np.cumsum(turned)) * DAY))


def resets(steps: pl.DataFrame) -> list[int]:
    """Lines on which the clock starts again. An early reset only leaves out the warm-up."""
    return steps.filter((_ELAPSED.diff() < 0) & (_ELAPSED.shift() > 10 * MINUTE))["line"].to_list()


def placed(
    parts: list[pl.DataFrame], launches: list[list[Mark]]
) -> tuple[list[pl.DataFrame], list[Notice]]:
    """Each launch's steps with times, and notes on how. Marks where each loop began."""
    continuous = bool((np.diff(_seconds(pl.concat(parts))) >= 0).all())
    parts = [_carried(part) for part in parts]
    origins = {at: _origin(part, launches[at]) for at, part in enumerate(parts) if part.height}
    otherwise = NO_CLOCK
    if any(origins.values()):
        notes = [_PLACED if all(origins.values()) else _UNPLACED]
    elif continuous or len(origins) == 1:
        notes, otherwise = [], CODES[Clock.RELATIVE]
    else:
        notes = [_UNPLACED]
    for at, found in origins.items():
        origin, clock = found or (0.0, otherwise)
        if not found:  # Stamps below the steps cannot be set against them.
            for mark in launches[at]:
                mark.time, mark.clock = np.nan, NO_CLOCK
        part = _timed(parts[at], origin, clock)
        if part["elapsed_s"][0] == 0 and part.height > 1:  # first drawn when the loop begins
            start = Mark(Event.TRAIN_START, line=part["line"][0], clock=clock)
            start.time = np.nan if clock == NO_CLOCK else origin
            others = [mark for mark in launches[at] if mark.kind != Event.TRAIN_START]
            launches[at] = sorted([*others, start], key=lambda mark: mark.line)
        step, seconds, loss = part.select("step", "elapsed_s", "loss").row(0)
        parts[at] = part.slice(int(seconds == 0 and (step == 0 or loss is None)))
    return parts, notes


def _seconds(steps: pl.DataFrame) -> NDArray[np.float64]:
    return steps["elapsed_s"].fill_null(strategy="forward").fill_null(0).to_numpy()


def _carried(steps: pl.DataFrame) -> pl.DataFrame:
    if not steps.height:
        return steps
    seconds = _seconds(steps)
    carried = np.append(0, np.cumsum(np.where(seconds[1:] < seconds[:-1] / 2, seconds[:-1], 0)))
    return steps.with_columns(_ELAPSED + pl.Series(carried))


def _origin(steps: pl.DataFrame, marks: list[Mark]) -> tuple[float, int] | None:
    """When the elapsed time was zero, and by which clock.

    A step ended after every stamp above it and before every stamp below it. The earliest origin
    that fits is taken.
    """
    lines, seconds = steps["line"].to_numpy(), _seconds(steps)
    above = [mark for mark in marks if mark.timed and mark.line <= lines[-1]]
    above = [mark for mark in above if mark.kind != Event.WRAPPER_START] or above
    if not above:
        return None
    clock = above[-1].clock
    bounds = [
        mark.time - (seconds[at] if (at := lines.searchsorted(mark.line)) else 0)
        for mark in above
        if mark.clock == clock
    ]
    below = [m.time - seconds[-1] for m in marks if m.clock == clock and m.line > lines[-1]]
    return float(min(max(bounds), max(below, default=np.inf))), clock


def _timed(steps: pl.DataFrame, origin: float, clock: int) -> pl.DataFrame:
    if "loss" not in steps.columns:
        steps = steps.with_columns(loss=pl.lit(None, pl.Float64))
    if clock == NO_CLOCK:
        return steps.with_columns(time=pl.lit(None, pl.Float64), clock=pl.lit(None, CLOCK))
    name = pl.lit(list(Clock)[clock], CLOCK)
    return steps.with_columns(
        time=_ELAPSED + origin, clock=pl.when(_ELAPSED.is_not_null()).then(name)
    )
