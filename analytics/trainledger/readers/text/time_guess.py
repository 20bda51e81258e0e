"""Finds what tells the time on step lines that have no timestamp.

A time that grows with the steps is a clock. Any other is a duration, and is used only where the
line or the log shows what it spans: one step, the steps since the last line, or an epoch.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trainledger.readers.launches.counter import logging_interval
from trainledger.readers.text.durations import RATE, STEP_UNIT, seconds
from trainledger.readers.text.grammar import TEXT
from trainledger.readers.text.patterns import Patterns
from trainledger.units import MINUTE

Floats = NDArray[np.float64]

_FIGURE = r"[0-9]+(?:\.[0-9]+)?"
_UNIT = r"(?:ms|msec|days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)"
_CLOCK = r"(?:[0-9]+ days?, )?[0-9]+:[0-9]{2}(?::[0-9]{2})?(?:\.[0-9]+)?"
_WITH_UNIT = rf"{_CLOCK}|(?:{_FIGURE} ?{_UNIT} ?)*{_FIGURE} ?[\[(]?{_UNIT}\b"
_SEPARATOR = r"""["']?\s*[:=：]?\s*["'(\[]?\s*"""  # noqa: RUF001
_TIME_OF_DAY = (
    r"^\W{0,3}(?:[A-Za-z]+\W{1,3})?((?:[01]?[0-9]|2[0-3]):[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?)"
)
_LABELLED = re.compile(
    rf"(?P<label>(?:[^\W\d](?:[^\W\d]|[/.-])* ){{0,2}}[^\W\d](?:[^\W\d]|[/.-])*"
    r"(?: ?[(\[]\w+[)\]])?)"
    rf"{_SEPARATOR}(?:(?P<with_unit>{_WITH_UNIT})|{_FIGURE})"
    rf"|(?P<punctuation>[|(\[,-]) *(?:{_WITH_UNIT})"
)
_TIME_WORD = r"(?i)time|elapsed|wall|\bdt\b|took|duration|[用耗]时|时间"
_OTHER_TIME = (
    r"(?i)\beta\b|remain|left|estim|data|stamp|load|forward|backward|fwd|bwd|optim|val|test"
)
_FORECAST = rf"(?i)\beta{_SEPARATOR}({_WITH_UNIT})"
_OF_ONE_STEP = rf"(?i)\bdt\b|{STEP_UNIT}.?time|time.(?:per.)?{STEP_UNIT}"
_PER_STEP = rf"(?:ms|s|secs?|seconds)(?: ?/ ?|[ _]per[ _]){STEP_UNIT}\b"
_MEANS = tuple(
    pattern
    for unit in (_PER_STEP, RATE)
    for pattern in (rf"(?i)\b({unit}{_SEPARATOR}{_FIGURE})", rf"(?i)({_FIGURE} ?{unit})")
)
EPOCH_TIME = (
    r"(?i)\bepoch\b[^a-z]*(?:(?:train\w*|total|cost)[^a-z]+)*"
    r"(?:(?:completed?|finished|done)[^a-z]+(?:[^|]*?[ ,|])??)?"
    rf"(?:(?:time|duration)(?: taken)?{_SEPARATOR}|(?:took|takes|in) )({_WITH_UNIT}|{_FIGURE})"
)


class _Time(NamedTuple):
    label: str
    pattern: str
    values: Floats


def time_patterns(
    step_lines: pl.DataFrame, steps: list[int], others: pl.Series, *, by_epoch: bool
) -> Patterns:
    """Returns the patterns that time the step lines.

    The lines have the numbers `steps`, which count epochs if `by_epoch`.
    """
    step = np.array(steps)
    gains = np.diff(step)
    interval = int(logging_interval(step))
    of_day = _values(step_lines, _TIME_OF_DAY)
    if _is_growing(of_day, gains > 0):
        return {"time_of_day" if np.nanmax(of_day[:3]) > 10 * MINUTE else "elapsed": _TIME_OF_DAY}
    times = list(_times_in(step_lines))
    for time in times:
        known = time.values[~np.isnan(time.values)]
        far = known.max() > 1.5 * known.min() or (np.diff(known) > 0).sum() > 20
        if far and _is_growing(time.values, gains > 0) and not re.search(_OF_ONE_STEP, time.label):
            return {"elapsed": time.pattern}
    found: dict[str, str] = {}
    if not by_epoch:
        found |= _step_time(step_lines, times, step, interval)
    elif times and interval == 1:
        return {"duration": max(times, key=lambda time: np.nanmedian(time.values)).pattern}
    # In `Epoch: [3][10/100] Time 0.5`, the time is the step's.
    of_steps = (
        not by_epoch and step_lines["text"].str.contains(EPOCH_TIME).sum() > 0.8 * step_lines.height
    )
    if others.str.contains(EPOCH_TIME).any() and not of_steps and (interval == 1 or not by_epoch):
        found["epoch_time"] = EPOCH_TIME
    return found


def _values(step_lines: pl.DataFrame, pattern: str) -> Floats:
    return step_lines.select(seconds(pattern)).to_series().to_numpy()


def _is_growing(values: Floats, rising: NDArray[np.bool_]) -> bool:
    gained = np.diff(values)[rising]
    return bool(len(gained) > 1 and (gained >= 0).mean() > 0.9 and (gained > 0).mean() > 0.1)


def _times_in(step_lines: pl.DataFrame) -> Iterator[_Time]:
    """Yields each time that most step lines hold: a number with a unit, or under a word
    for time.
    """
    for found in _LABELLED.finditer(step_lines["text"][step_lines.height // 2]):
        label = found["label"] or ""
        named = bool(re.search(_TIME_WORD, label))
        if re.search(_OTHER_TIME, label) or not (
            named or found["with_unit"] or found["punctuation"]
        ):
            continue
        value = rf"(?:{_WITH_UNIT}|{_FIGURE})" if named else rf"(?:{_WITH_UNIT})"
        literal = re.sub(r"([.()|\[\]])", r"\\\1", label or found["punctuation"])
        pattern = (
            rf"(?:^|[^\w/.])({literal}{_SEPARATOR}{value})" if label else rf"{literal} *({value})"
        )
        values = _values(step_lines, pattern)
        if np.isnan(values).mean() < 0.2:
            yield _Time(label, pattern, values)


def _step_time(
    step_lines: pl.DataFrame, times: list[_Time], step: NDArray[np.int64], interval: int
) -> Patterns:
    """Returns the pattern for a step's duration, under the profile key for what it spans."""
    sample = step_lines["text"][step_lines.height // 2]
    figure_first = re.search(
        rf"(?i)(?:[|,(]|[a-z]\w*[:=]) *{_FIGURE} ?(?:{_PER_STEP}|{RATE})", sample
    )
    for pattern in _MEANS[1::2] if figure_first else _MEANS:
        if step_lines.select(TEXT.str.contains(pattern).mean()).item() > 0.8:
            return {"duration": pattern}
    # A shorter time is that of a part of the step, such as reading its data.
    times = sorted(times, key=lambda time: -np.nanmedian(time.values))
    for time in sorted(times, key=lambda time: not re.search(_OF_ONE_STEP, time.label)):
        if (np.diff(time.values) < 0).mean() > 0.9:  # a forecast
            continue
        # PyTorch's examples print the latest value, and then the epoch's mean in brackets.
        meter = rf"{time.pattern.replace('])(', '])(?:', 1)}(?:, *{_FIGURE}/s)? *\( *({_FIGURE})"
        if time.label and step_lines.select(TEXT.str.contains(meter).mean()).item() > 0.8:
            return {"mean_duration": meter}
        if _is_running_mean(time.values, step):
            return {"mean_duration": time.pattern}
        if _spans_the_interval(time, step_lines, step, interval):
            return {"interval_time": time.pattern}
        if key := _duration_key(time, sample, step, interval):
            return {key: time.pattern}
    return {}


def _is_running_mean(values: Floats, step: NDArray[np.int64]) -> bool:
    """Returns whether the values are a running mean.

    A mean since the epoch began falls on line after line as its slow first step fades.
    """
    starts = [at for at in np.flatnonzero(np.diff(step, prepend=np.inf) < 0) if step[at] <= 1]
    falling = [(np.diff(values[at : at + 5]) < 0).sum() == 4 for at in starts]
    return len(falling) > 1 and np.mean(falling) > 0.6


def _spans_the_interval(
    time: _Time, step_lines: pl.DataFrame, step: NDArray[np.int64], interval: int
) -> bool:
    """Returns whether the line's forecast falls by about `time` from one line to the next."""
    forecast, onward = _values(step_lines, _FORECAST), np.diff(step) == interval
    if interval < 3 or np.isnan(forecast).mean() > 0.2 or onward.sum() < 5:
        return False
    fall_s = np.nanmedian(-np.diff(forecast)[onward])
    return bool(0.6 * fall_s < np.nanmedian(time.values) < 1.6 * fall_s)


def _duration_key(time: _Time, sample: str, step: NDArray[np.int64], interval: int) -> str | None:
    """Returns the profile key for what a duration spans; None if nothing shows it."""
    if re.search("(?i)avg|mean", time.label):
        return "duration"
    found = re.search(time.pattern, sample)
    in_ms = found and re.search(r"(?:\b|[0-9_])ms\b", found[1])
    beside_data_time = re.search(r"(?i)\bdata(?:.?time)?\W+[0-9]+\.[0-9]", sample)
    if interval == 1 or in_ms or beside_data_time or re.search(_OF_ONE_STEP, time.label):
        return "sampled_duration"
    # The line of an epoch's first step covers that one step, whatever the others cover.
    firsts = time.values[step <= 1] / np.nanmedian(time.values)
    if interval < 5 or not len(firsts):
        return None
    if np.median(firsts) < 0.3:
        return "interval_time"
    return "sampled_duration" if np.median(firsts) > 0.8 and len(firsts) > 1 else None
