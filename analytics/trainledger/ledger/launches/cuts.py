"""Cuts one log's records between launches.

A reader says which line opens each launch that it can see; `readers/text/launches.py` does so for
console output. This adds the restarts that only the records show, in any format: a counter that
goes back, a start-up event among the steps, or an ending followed by a pause.
"""

from collections.abc import Sequence

import numpy as np

from trainledger.ledger.launches.marks import Mark
from trainledger.ledger.launches.step_records import ABSENT, Steps
from trainledger.records import Ending, Event

RANKS_APART_S = 120.0
"""The ranks of one launch print their first lines within this time of each other."""

_STARTING = {
    Event.INITIALISED,
    Event.RESTORE_START,
    Event.RESTORE_END,
    Event.FRESH_START,
    Event.TRAIN_START,
}
_OPENING = (Event.LAUNCH, Event.WRAPPER_START)

Cut = tuple[int, int]
"""The first step record and the first mark of a piece."""


def find_cuts(steps: Steps, ranks: np.ndarray, marks: Sequence[Mark]) -> list[Cut]:
    log = _Log(steps, marks)
    back = _steps_back(steps, ranks)[::-1]
    for index, mark in enumerate(marks):
        while back and back[-1] < mark.position:
            log.step_back(back.pop(), index)
        log.read(index)
    for position in reversed(back):
        log.step_back(position, len(marks))
    return log.cuts


def _steps_back(steps: Steps, ranks: np.ndarray) -> list[int]:
    """Records at which the counter goes back, other than the late lines of a lagging rank."""
    numbers, times = steps["step"], steps["time"]
    at = np.flatnonzero(numbers[1:] < numbers[:-1]) + 1
    later_s = times[at] - times[at - 1]
    one_rank = ranks[at] == ranks[at - 1]
    stays_back = numbers[np.minimum(at + 1, numbers.size - 1)] <= numbers[at - 1]
    alike = one_rank & stays_back
    # An elapsed time, or a progress bar, starts again with the launch.
    stamped = (later_s > 30) | (alike & ((later_s > 1) | (times[at] < 1e8) & (later_s < 0)))
    unstamped = [row for row in at[alike & np.isnan(later_s)] if not _repeats(steps, row)]
    return sorted(map(int, [*at[stamped], *unstamped]))


def _repeats(steps: Steps, row: int) -> bool:
    """Whether a line just before gave this step with this very loss."""
    recent = steps[max(0, row - 64) : row]
    same = (recent["step"] == steps["step"][row]) & (recent["loss"] == steps["loss"][row])
    return bool(same.any() and steps["loss"][row] != ABSENT)


class _Log:
    """Reads marks in order, keeping what the current piece has shown so far."""

    def __init__(self, steps: Steps, marks: Sequence[Mark]) -> None:
        self.steps, self.marks = steps, marks
        self.cuts: list[Cut] = []
        self._cut(0, 0)

    def _cut(self, position: int, first_mark: int) -> None:
        self.cuts.append((position, first_mark))
        self.launched = self.started = self.ended = False

    def step_back(self, position: int, index: int) -> None:
        if position > self.cuts[-1][0]:
            self._cut(position, index)

    def read(self, index: int) -> None:
        mark = self.marks[index]
        stepped = mark.position > self.cuts[-1][0]
        if mark.kind == Event.WRAPPER_START:
            if stepped or self.launched or self.started or self.ended:
                self._cut(mark.position, index)
        elif mark.kind == Event.LAUNCH:
            if stepped or self.ended or self.launched:
                self._cut(mark.position, index)
            self.launched = True
        elif mark.kind in _STARTING:
            if stepped and self._steps_follow(index) and self._restarts(mark):
                self._cut(mark.position, index)
            self.started = True
        elif mark.kind == Event.END:
            if not stepped or not self._steps_follow(index, unannounced=True):
                self.ended = True
            elif self._really_ended(mark):
                self._cut(mark.position, self._after_ending(index))
            elif self._goes_on(mark.position):
                self._survived(index)

    def _goes_on(self, position: int) -> bool:
        """One more step may be only a late line, flushed as the job died."""
        following = self.steps["step"][position : position + 1024]
        restarts = np.flatnonzero(following < self.steps["step"][position - 1] - 1)
        following = following[: restarts[0]] if restarts.size else following
        return np.unique(following[following > self.steps["step"][position - 1]]).size > 1

    def _survived(self, index: int) -> None:
        """The endings before the next step ended nothing: they are only signs of life."""
        position = self.marks[index].position
        while index >= 0 and self.marks[index].position == position:
            if self.marks[index].kind == Event.END:
                self.marks[index].kind = Event.ALIVE
            index -= 1
        self.ended = False

    def _next_stretch(self, index: int) -> int:
        """The first mark that comes after the next step."""
        position = self.marks[index].position
        while index < len(self.marks) and self.marks[index].position == position:
            index += 1
        return index

    def _steps_follow(self, index: int, unannounced: bool = False) -> bool:
        """Whether a step comes before the next launch, or any line of a start-up."""
        between = self.marks[index + 1 : self._next_stretch(index)]
        stops = {*_OPENING, *_STARTING, Event.END} if unannounced else _OPENING
        more = self.marks[index].position < self.steps.size
        return more and not any(mark.kind in stops for mark in between)

    def _restarts(self, mark: Mark) -> bool:
        """A start-up line among the steps is a restart, unless a lagging rank printed it."""
        before, first = self.steps.row(mark.position - 1), self.steps.row(self.cuts[-1][0])
        if mark.instant is not None and not np.isnan(before["time"]):
            return bool(mark.instant > before["time"])
        return bool(before["step"] > first["step"] or self.ended)

    def _really_ended(self, mark: Mark) -> bool:
        """Steps that go on at pace after an error show that training survived it."""
        before, following = self.steps.row(mark.position - 1), self.steps.row(mark.position)
        pause_s = following["time"] - before["time"]
        if np.isnan(pause_s):
            return bool(following["step"] < before["step"] or mark.name != Ending.CRASHED)
        if following["step"] <= before["step"]:
            return bool(pause_s > 1)
        earlier = self.steps["time"][max(self.cuts[-1][0], mark.position - 20) : mark.position]
        return bool(pause_s > 10 + 2 * np.nanmax(np.diff(earlier), initial=0))

    def _after_ending(self, index: int) -> int:
        """The first mark that is too late to be the dying launch's."""
        stop, ended = self._next_stretch(index), self.marks[index].time or np.inf
        late = (
            at for at in range(index, stop) if (self.marks[at].time or 0) > ended + RANKS_APART_S
        )
        return next(late, stop)
