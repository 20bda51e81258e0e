"""Where each launch begins in one log.

Every rank may announce a launch, some trainers announce none, and the announcement is seldom the
first line that a launch prints.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import pairwise
from math import isnan

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trainledger.readers.text import stamp_origin
from trainledger.readers.text.grammar import Hint, Mark
from trainledger.records import Event, lone_leaps
from trainledger.units import DAY, MINUTE

_STARTING = {Event.INITIALISED, Event.RESTORE_START, Event.RESTORE_END, Event.FRESH_START}
_STARTING |= {Event.TRAIN_START}
_RANKS_APART_S = 5 * MINUTE


@dataclass(frozen=True)
class Steps:
    """The steps of a log as arrays, in line order."""

    line: NDArray[np.int64]
    step: NDArray[np.int64]
    time: NDArray[np.float64]

    @staticmethod
    def of(frame: pl.DataFrame) -> "Steps":
        line, step, time = (frame[name].to_numpy() for name in ("line", "step", "time"))
        return Steps(line.astype(np.int64), step, time)

    def before(self, line: int) -> int:
        """How many steps stand above `line`."""
        return int(self.line.searchsorted(line))

    def __len__(self) -> int:
        return len(self.line)


def falls(frame: pl.DataFrame) -> list[int]:
    """The lines on which the step counter goes back, other than by ranks printing out of turn."""
    step = frame["step"].to_numpy()
    gained = np.diff(step)
    if not (gained < 0).any():
        return []
    interval = float(np.median(gained[gained > 0])) if (gained > 0).any() else 1.0
    repeated = (gained == 0).mean() > 0.2 or (gained < 0).mean() > 0.1
    time = frame["time"].to_numpy()
    back = gained < (-2 * interval if repeated else 0)
    # A rank whose output was held back prints old steps with their old stamps, and catches up.
    stale = np.diff(time) < 0
    if "rank" in frame.columns and frame["rank"].n_unique() > 1:
        own = frame.select(pl.col("step").diff().over("rank") < 0).to_series().fill_null(False)
        back = (gained < 0) & own.to_numpy()[1:]
    garbled = lone_leaps(step)
    stale[garbled - 1] = stale[garbled] = True
    return [int(line) for line in frame["line"].to_numpy()[1:][back & ~stale]]


def with_launches(
    marks: list[Mark], steps: Steps, fallen: set[int], signal_lines: list[int]
) -> list[list[Mark]]:
    """The marks of each launch, led by its `WRAPPER_START` and `LAUNCH` where it has them.

    `signal_lines` are the stamped lines that report trouble, which belong to the launch that died.
    """
    implied = [Mark(Event.LAUNCH, hint=Hint.WEAK, line=line) for line in fallen]
    marks = sorted([*implied, *_credible(marks, steps, fallen)], key=lambda mark: mark.line)
    groups = _grouped(marks, steps, fallen)
    for previous, group in pairwise(groups):
        _claim_opening(previous, group, steps, signal_lines)
    if len(groups) > 1 and not groups[0] and not steps.before(groups[1][0].line):
        del groups[0]
    groups = [part for group in groups for part in _apart_from_early_deaths(group, steps)]
    return [_with_one_wrapper(group, steps, first=not at) for at, group in enumerate(groups)]


def _apart_from_early_deaths(group: list[Mark], steps: Steps) -> list[list[Mark]]:
    """A job script that starts between two endings launched something that died unannounced."""
    ends = [at for at, mark in enumerate(group) if mark.kind == Event.END and not _is_guess(mark)]
    cuts = [0]
    for before, end in pairwise(ends):
        if steps.before(group[before].line) != steps.before(group[-1].line):
            continue
        cuts += [
            at
            for at in range(before + 1, end)
            if group[at].kind == Event.WRAPPER_START and stamp_origin.opens(group[at].value or "")
        ][:1]
    return [group[low:high] for low, high in pairwise([*cuts, len(group)])]


def _credible(marks: list[Mark], steps: Steps, fallen: set[int]) -> list[Mark]:
    """A guessed launch line among steps needs a second sign: a fall, a resume or a pause."""
    resumes = {steps.before(mark.line) for mark in marks if mark.kind == Event.RESTORE_END}
    guessed = [mark for mark in marks if mark.kind == Event.LAUNCH and _is_guess(mark)]
    among = {steps.before(mark.line) for mark in guessed} - {0, len(steps)}
    idle = set()
    for done in among - resumes:
        taken = np.diff(steps.time[max(0, done - 10) : done + 1])
        paused = len(taken) > 1 and taken[-1] > MINUTE + 3 * np.median(taken[:-1])
        if int(steps.line[done]) not in fallen and not paused:
            idle.add(done)
    routine = len(idle) > len(among) / 2  # Training itself prints it, so it never counts.
    for mark in guessed:
        if routine or steps.before(mark.line) in idle:
            mark.kind = Event.ALIVE
    return marks


def _grouped(marks: list[Mark], steps: Steps, fallen: set[int]) -> list[list[Mark]]:
    groups: list[list[Mark]] = [[]]
    launch: Mark | None = None
    over = announced = failed = False
    for mark in marks:
        done = steps.before(mark.line)
        trained = done > (steps.before(launch.line) if launch else 0)
        if mark.kind == Event.LAUNCH:
            late = launch is not None and abs(mark.time - launch.time) > _RANKS_APART_S
            again = (announced and mark.hint == Hint.ONCE) or (failed and _is_guess(mark))
            if mark.hint == Hint.WEAK:
                new = trained
            elif trained:
                new = not _held_back(mark, steps, done)
            else:
                new = launch is None or over or late or again
            announced = mark.hint == Hint.ONCE or (announced and not new)
            if new:
                launch, over, failed = mark, False, False
                groups.append([])
            else:
                mark = replace(mark, kind=Event.ALIVE)
        elif mark.kind in _STARTING and trained and _restarts(mark, steps, done, fallen):
            launch = replace(mark, kind=Event.LAUNCH, step=None, duration_s=None, value=None)
            over = announced = failed = False
            groups.append([launch])
        elif mark.kind == Event.TRAIN_START or (mark.kind == Event.END and not _is_guess(mark)):
            over = True
        elif mark.kind == Event.END:
            failed = True
        groups[-1].append(mark)
    return groups


def _is_guess(mark: Mark) -> bool:
    return mark.hint == Hint.GUESSED


def _held_back(mark: Mark, steps: Steps, done: int) -> bool:
    """Whether a slow rank's start-up line landed among the steps of its own launch."""
    goes_on = done == len(steps) or steps.step[done] >= steps.step[done - 1]
    return bool(goes_on and mark.time < steps.time[done - 1])


def _restarts(mark: Mark, steps: Steps, done: int, fallen: set[int]) -> bool:
    """Whether a start-up line after steps shows a launch that was not announced."""
    if not _is_guess(mark):
        return not _held_back(mark, steps, done)
    if done == len(steps):
        return False
    if int(steps.line[done]) in fallen:
        return True
    return mark.step is not None and bool(
        steps.step[max(0, done - 2)] <= mark.step <= steps.step[done]
    )


def _claim_opening(
    previous: list[Mark], group: list[Mark], steps: Steps, signal_lines: list[int]
) -> None:
    """Moves to `group` the lines above its announcement that its launch printed."""
    launch = group[0]
    done = steps.before(launch.line)
    floor, floor_time = (int(steps.line[done - 1]), steps.time[done - 1]) if done else (0, np.nan)
    fresh = not done and not any(mark.kind in (Event.LAUNCH, Event.END) for mark in previous)
    start = len(previous)
    loose = (Event.ALIVE, Event.WRAPPER_START, Event.SETTING)
    while start and previous[start - 1].line > floor:
        mark = previous[start - 1]
        if not fresh and (mark.kind not in loose or mark.hint == Hint.SCHEDULER):
            floor, floor_time = mark.line, mark.time if mark.timed else floor_time
            break
        start -= 1
    tail = [mark for mark in previous[start:] if mark.line > floor]
    if fresh:
        cut = 0
    elif (wrapper := _opening_wrapper(tail)) is not None:
        cut = wrapper
    else:
        trouble = bisect_left(signal_lines, launch.line)
        after = max(floor, signal_lines[trouble - 1] if trouble else 0)
        following = [mark.time for mark in group if mark.timed][:1] + list(steps.time[done:][:1])
        cut = _after_longest_silence(tail, after, floor_time, following[0] if following else np.nan)
    moved = tail[cut:]
    del previous[len(previous) - len(moved) :]
    opening = next((mark for mark in moved if mark.kind != Event.WRAPPER_START), None)
    if opening is None:
        group[:0] = moved
        return
    early = replace(launch, line=opening.line, time=opening.time, clock=opening.clock)
    group[0] = replace(launch, kind=Event.ALIVE)
    at = next(at for at, mark in enumerate(moved) if mark is opening)
    group[:0] = [*moved[:at], early, *moved[at:]]


def _opening_wrapper(marks: list[Mark]) -> int | None:
    """Of the job script's last lines in a row, the one that starts the next launch."""
    found: list[int] = []
    for at in reversed(range(len(marks))):
        if marks[at].kind != Event.WRAPPER_START:
            if found and marks[at].timed:
                break
        elif stamp_origin.closes(marks[at].value or ""):
            break
        else:
            found.append(at)
    said = [at for at in found if stamp_origin.opens(marks[at].value or "")]
    return said[-1] if said else found[0] if found else None


def _after_longest_silence(tail: list[Mark], after: int, since: float, until: float) -> int:
    best, longest = len(tail), -1.0
    for at, mark in enumerate(tail):
        if mark.timed and mark.kind != Event.WRAPPER_START:
            if mark.line > after and mark.time - since > longest:
                best, longest = at, mark.time - since
            since = mark.time
    return len(tail) if until - since >= longest else best


def _with_one_wrapper(group: list[Mark], steps: Steps, *, first: bool) -> list[Mark]:
    """Keeps the job script's line that leads the launch, unless it is a date from another day."""
    own = [mark for mark in group if mark.kind != Event.WRAPPER_START]
    done = steps.before(group[0].line) if group else len(steps)
    if first and done:
        return own
    limit = min([mark.line for mark in own if mark.timed][:1] + list(steps.line[done:][:1]) or [0])
    then = [mark.time for mark in own if mark.timed][:1] + list(steps.time[done:][:1])
    for mark in group:
        if mark.kind != Event.WRAPPER_START or stamp_origin.closes(mark.value or ""):
            continue
        if limit and mark.line > limit:
            break
        if not then or isnan(then[0]) or abs(then[0] - mark.time) < DAY:
            if own and own[0].line < mark.line:  # The trainer spoke first, as in a self-listing.
                mark.kind = Event.ALIVE
            return sorted([mark, *own], key=lambda each: each.line)
    return own
