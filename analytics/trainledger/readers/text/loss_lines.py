"""Numbers the loss lines of a Hugging Face log that has no progress bar.

Each line gives the epochs done, to two decimals. The log's saves, its declared length or its
closing summary say how many steps that is.
"""

from bisect import insort
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trainledger.readers.text.grammar import Hint, MatchedEvent, setting
from trainledger.records import Ending, Event, Setting

_ROUNDING = 0.006
_LOSSES_BELOW_A_BAR = 3


def number_loss_lines(frame: pl.DataFrame, events: list[MatchedEvent]) -> pl.DataFrame:
    """Gives a step to the loss lines of each launch whose logging interval can be worked out."""
    losses = frame.filter(pl.col("loss").is_not_null() & pl.col("progress").is_not_null())
    if losses.height < 2 or _has_live_bar(frame, losses):
        return frame
    lines, progress = losses["line"].to_numpy(), losses["progress"].to_numpy()
    launches = lines.searchsorted([event.line for event in events if event.kind == Event.LAUNCH])
    edges = sorted({0, *np.flatnonzero(np.diff(progress) < 0) + 1, *launches, losses.height})
    parts = []
    for low, high in pairwise(edges):
        above, below = lines[low - 1] if low else 0, lines[high] if high < len(lines) else np.inf
        ends = (m.line for m in events if m.name == Ending.COMPLETED and m.line < lines[low])
        above = max(above, *ends, 0)  # The summary of the training before says nothing of this one.
        own = [event for event in events if above < event.line < below]
        parts.append(_number_launch(losses[int(low) : int(high)], own, events))
    numbered = pl.concat(parts, how="diagonal_relaxed")
    if numbered["step"].count():
        return numbered
    unseen = setting(Setting.STEPS_OPTIONAL, "true")
    for event in (MatchedEvent(Event.INITIALISED, hint=Hint.GUESSED), unseen):
        event.line = int(lines[0])
        insort(events, event, key=lambda event: event.line)
    return frame.with_columns(pl.col("step", "elapsed_s") * 0)


def _has_live_bar(frame: pl.DataFrame, losses: pl.DataFrame) -> bool:
    """Returns whether a bar counts the steps. W&B may keep only a few early states of it."""
    moved = frame.filter(pl.col("step") > 0)
    if not 0 < moved["step"].n_unique() <= losses.height / _LOSSES_BELOW_A_BAR:
        return not moved.is_empty()
    line, step, total = moved.select("line", "step", "total").row(-1)
    below = (losses["line"] > line).sum()
    is_last = step == total or abs(losses.height - step) <= 1  # It may count every loss line.
    return bool(is_last or below <= max(_LOSSES_BELOW_A_BAR, losses.height / 10))


def _number_launch(
    losses: pl.DataFrame, own: list[MatchedEvent], events: list[MatchedEvent]
) -> pl.DataFrame:
    lines, progress = losses["line"].to_numpy(), losses["progress"].to_numpy()
    resumes = [m.step for m in own if m.kind == Event.RESTORE_END and m.line < lines[0] and m.step]
    base = resumes[-1] if resumes else 0
    ends = [m for m in own if m.name == Ending.COMPLETED and m.duration_s and m.line > lines[-1]]
    for interval in _intervals(lines, base, own, ends):
        if (steps := _proportional_steps(progress, base, interval)) is not None:
            break
    else:
        return losses
    losses = losses.with_columns(step=steps)
    insort(
        events, MatchedEvent(Event.TRAIN_START, step=base, line=int(lines[0])), key=lambda m: m.line
    )
    if not ends or losses["time"].count():
        return losses
    evaluations = (m for m in own if m.kind == Event.WORK_END and lines[0] < m.line < ends[0].line)
    training_s = (ends[0].duration_s or 0.0) - sum(m.duration_s or 0.0 for m in evaluations)
    for event in own:  # A total from a rate with three decimals is no more exact than that.
        if event.name == Setting.LAST_STEP and event.hint == Hint.WEAK:
            off = abs(int(event.value or 0) - steps[-1])
            is_rounding = off <= 0.0005 * (ends[0].duration_s or 0.0) + 0.5
            event.value = str(steps[-1]) if is_rounding else event.value
    last = max(int(steps[-1]), min(_declared_last_step(own) or 0, int(steps[-1]) + interval - 1))
    if last > steps[-1]:
        tail = losses[-1].select("line", step=pl.lit(last, pl.Int64))
        losses = pl.concat([losses, tail], how="diagonal_relaxed")
    return losses.with_columns(duration_s=pl.lit(max(training_s, 0.0) / (last - base) or None))


def _declared_last_step(events: list[MatchedEvent]) -> int | None:
    stated = [event.value for event in events if event.name == Setting.LAST_STEP and event.value]
    return int(stated[0]) if stated else None


def _intervals(
    lines: NDArray[np.uint32],
    base: int,
    own: list[MatchedEvent],
    ends: list[MatchedEvent],
) -> Iterator[int]:
    """Yields likely logging intervals, from lines that state a step after a known
    number of losses.
    """
    stated = [m for m in own if m.kind == Event.SAVE_START and m.step and m.line >= lines[0]]
    known = [(m.step or 0, int(lines.searchsorted(m.line, "right"))) for m in stated[-1:]]
    if ends and (last := _declared_last_step(own)):
        known.append((last, len(lines)))
    for step, count in known:
        for logged in (count, count - 1):  # `logging_first_step` adds a line.
            low, high = (step - base) * 0.99 / (logged + 1), (step - base) * 1.01 / max(logged, 1)
            candidates = range(int(low) + 1, int(high) + 1)[-1000:]
            yield from sorted(candidates, key=lambda each: (-roundness(each), -each))[:1]


def roundness(interval: int) -> int:
    """Returns the largest round number that divides `interval`. People choose round intervals."""
    return max(unit for unit in (1, 5, 10, 50, 100, 500) if interval % unit == 0)


def _proportional_steps(
    progress: NDArray[np.float64], base: int, interval: int
) -> NDArray[np.int64] | None:
    """Returns the steps that `interval` gives, if they are in proportion to the epochs done."""
    steps = (np.arange(len(progress)) + base // interval + 1) * interval
    for each in (steps, np.append(1, steps[:-1]))[: 1 if base or interval == 1 else 2]:
        slack = 2 * _ROUNDING + progress[-1] / 200
        if np.allclose(each / each[-1] * progress[-1], progress, rtol=0, atol=slack):
            return np.asarray(each)
    return None
