"""Gives each step a time: its timestamp, else one from the nearest timestamps and reported
durations."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainledger.clocks.zones import Floats
from trainledger.ledger.launches.attempts import AttemptDraft
from trainledger.ledger.launches.endings import BY_CHOICE
from trainledger.ledger.launches.garbled import LONGEST_S
from trainledger.ledger.launches.launch import is_tracked
from trainledger.ledger.launches.step_records import median
from trainledger.notices import notice
from trainledger.records import Clock, Ending, Event
from trainledger.units import MINUTE

_NEIGHBOURS = 4
_LEAST_TIMESTAMPS = 4
_SQUEEZE = 0.05
"""Timestamps that leave steps this share less than they report are not in order with them."""
_STRETCH = 1.1
"""Reported durations are stretched up to this much to meet a timestamp; more is a gap of its
own."""


class _Timestamp(NamedTuple):
    """A timestamped line, placed among step records that have no timestamps."""

    records: int
    """How many step records come before it."""
    time: float
    tight: bool
    """Whether it was written just as the last of those finished, and not some time after."""


def is_stamped(draft: AttemptDraft) -> bool:
    """Returns whether the attempt's steps have times on the attempt's own clock."""
    return draft.lead.stamped and (draft.elapsed or draft.lead.clock != Clock.RELATIVE)


def stamped_times(draft: AttemptDraft) -> Floats:
    """Returns the steps' timestamps, made non-decreasing and with gaps interpolated."""
    numbers, times = draft.steps["step"], draft.steps["time"]
    if (missing := np.isnan(times)).any():
        times = np.where(missing, np.interp(numbers, numbers[~missing], times[~missing]), times)
    rising = np.maximum.accumulate(times)
    if (back := rising - times > 600).any():
        draft.clock_back_s = float((rising - times).max())
        source, step = draft.lead.source.id, int(numbers[back][0])
        draft.notices.append(notice("clock_goes_back_at_step", source_id=source, step=step))
    return _smooth_whole_seconds(numbers, rising)


def _smooth_whole_seconds(numbers: np.ndarray, rising: Floats) -> Floats:
    """Smooths timestamps that are cut to whole seconds, where steps take under five."""
    gaps = np.diff(rising)
    if gaps.size < 2 or (rising[:1000] % 1).any() or (usual := median(gaps)) >= 5:
        return rising
    if (np.abs(gaps - usual) == 1).sum() < 3 and usual % 1 == 0:  # the steps take whole seconds
        return rising
    knots = np.r_[True, np.diff(rising // 30) > 0]
    knots[-1] = True
    long = np.flatnonzero(gaps > usual + 1)
    knots[long] = knots[long + 1] = True
    return np.asarray(np.interp(numbers, numbers[knots], rising[knots]))


def placed_times(draft: AttemptDraft, pace_s: float | None = None) -> Floats | None:
    """Estimates when steps began and when each record ended; None if nothing tells.

    Steps without any time take the pace between other lines' timestamps, else `pace_s`.
    """
    spans = _elapsed_spans(draft) if draft.lead.stamped else reported_spans(draft)
    if spans is None and (pace_s := _pace_between_timestamps(draft) or pace_s):
        spans = np.diff(draft.steps["step"], prepend=draft.base or 0) * pace_s
    if spans is None or draft.launch is None:
        return None
    resumed = _after_pauses(draft, spans)
    spans, unmeasured = _with_pauses(draft, spans)
    stamps = [stamp for stamp in _timestamps(draft) if stamp.records + 1 not in resumed]
    stamps = sorted([*stamps, *resumed.values()], key=lambda stamp: stamp[:2])
    # Ranks whose output is buffered print their timestamps far from the steps of the same time.
    last = max(stamps, key=lambda stamp: stamp.time, default=None)
    outer = [stamp for stamp in stamps if not stamp.records and stamp.tight]
    outer = outer or [stamp for stamp in stamps if not stamp.records][:1]
    outer += [last._replace(records=spans.size, tight=False)] if last and last.records else []
    times = _fit_between_timestamps(draft, spans.copy(), unmeasured, stamps)
    squeezed_s = (spans - np.diff(times)).clip(0)[2:].sum()
    if squeezed_s > max(_SQUEEZE * spans.sum(), 30):
        loosely = _fit_between_timestamps(draft, spans.copy(), unmeasured, outer)
        if (spans - np.diff(loosely)).clip(0)[2:].sum() < squeezed_s / 2:
            return loosely
    return times


def _fit_between_timestamps(
    draft: AttemptDraft, spans: Floats, unmeasured: np.ndarray, stamps: list[_Timestamp]
) -> Floats:
    """Fits `spans` between the timestamps around them."""
    assert draft.launch
    opening = [stamp for stamp in stamps if not stamp.records]
    later = [stamp for stamp in stamps if stamp.records]
    if (ended := _end(draft)) is not None:
        later.append(_Timestamp(spans.size, ended, False))
    if not opening and all(draft.launch.time < stamp.time for stamp in later):
        opening = [_Timestamp(0, draft.launch.time, False)]
    began = _loop_start(draft, spans, opening, later)
    at, time = 0, began
    reported = np.r_[0.0, np.cumsum(spans)]
    for stamp in later:
        upto = stamp.records
        if not stamp.tight and time + reported[upto] - reported[at] <= stamp.time:
            if upto == spans.size or time + reported[upto + 1] - reported[at] >= stamp.time:
                continue
            upto += 1  # the next record cannot be earlier than a line that comes before it
        if upto > at:
            _fit(spans[at:upto], unmeasured[at:upto], max(0.0, stamp.time - time), first=not at)
            at, time = upto, max(time, stamp.time)
    return np.asarray(began + np.r_[0.0, np.cumsum(spans)])


def _end(draft: AttemptDraft) -> float | None:
    """Returns the attempt's end, where something other than its last timestamp says that it is the
    end."""
    if draft.closes_job and draft.row and draft.row.end:
        return draft.row.end
    ending = draft.end if draft.bounded_by == "script" else draft.latest(Event.END)
    return ending.time if ending else None


def _elapsed_spans(draft: AttemptDraft) -> Floats:
    """Returns each record's seconds from elapsed times, for an attempt dated by other lines."""
    steps, known = draft.steps, ~np.isnan(draft.steps["time"])
    elapsed = np.interp(steps["step"], steps["step"][known], steps["time"][known])
    return np.diff(
        _smooth_whole_seconds(steps["step"], np.maximum.accumulate(elapsed)), prepend=0.0
    )


def reported_spans(draft: AttemptDraft) -> Floats | None:
    """Returns each record's seconds since the one before, by the step times that the trainer
    reports."""
    steps = draft.steps
    durations = np.where(steps["duration_s"] >= 0, steps["duration_s"], np.nan)
    if not (known := np.isfinite(durations)).any():
        return None
    durations[~known] = median(durations[known])
    counts = np.diff(steps["step"], prepend=draft.base or 0)
    spans = durations * counts
    if draft.lead.sampled:  # What held one step up did not hold up the others of its record.
        spans = durations + (counts - 1) * _usual_around(durations)
    return np.asarray(np.where(spans <= LONGEST_S, spans, 0.0))


def _pace_between_timestamps(draft: AttemptDraft) -> float | None:
    """Returns the pace that other lines' timestamps show, if it is steady.

    Buffered step lines come in bursts between those lines, and so show no steady pace.
    """
    numbers, first_below = draft.steps["step"], dict[int, float]()
    for stamp in sorted(_timestamps(draft), reverse=True):
        first_below[stamp.records] = stamp.time
    places = np.array(sorted(first_below.keys() - {0, numbers.size}), dtype=int)
    if places.size < _LEAST_TIMESTAMPS or 2 * np.ptp(numbers[places - 1]) < np.ptp(numbers):
        return None
    paused = np.cumsum(_pauses_by_record(draft)[0])[places - 1]
    paces = np.diff([first_below[place] for place in places] - paused) / np.diff(
        numbers[places - 1]
    )
    pace_s = median(paces)
    return pace_s if pace_s > 0 and (np.abs(paces / pace_s - 1) < 0.25).mean() >= 0.7 else None


def _usual_around(durations: Floats) -> Floats:
    """Returns the median of each record and its neighbours."""
    padded = np.pad(durations, _NEIGHBOURS, mode="reflect")
    return np.asarray(np.median(sliding_window_view(padded, 2 * _NEIGHBOURS + 1), axis=1))


def _pauses_by_record(draft: AttemptDraft) -> tuple[Floats, np.ndarray]:
    """Returns the seconds paused in each record and the tail, and whether some have no length."""
    numbers = draft.steps["step"]
    paused, unmeasured = np.zeros(numbers.size + 1), np.zeros(numbers.size + 1, dtype=bool)
    for pause in draft.pauses:
        if pause.after is not None:
            at = np.searchsorted(numbers, pause.after, "right")
            paused[at] += pause.length or 0.0
            unmeasured[at] |= pause.length is None
    return paused, unmeasured


def _with_pauses(draft: AttemptDraft, spans: Floats) -> tuple[Floats, np.ndarray]:
    """Adds the pauses that a trainer leaves out of its step time, and marks those of no length."""
    numbers, (paused, unmeasured) = draft.steps["step"], _pauses_by_record(draft)
    if draft.lead.stamped:  # An elapsed time leaves nothing out.
        return spans, unmeasured[:-1]
    counts = np.diff(numbers, prepend=draft.base or 0)
    each = spans / counts
    clear = each[1:][(paused[1:-1] == 0) & ~unmeasured[1:-1]]
    overrun = spans - counts * (median(clear) if clear.size else each.min())
    return np.where(overrun >= 0.8 * paused[:-1], spans, spans + paused[:-1]), unmeasured[:-1]


def _after_pauses(draft: AttemptDraft, spans: Floats) -> dict[int, _Timestamp]:
    """Times the steps that follow an untimed evaluation and a timed save.

    The save's timestamps do not tell when the step before the two finished. They do tell when the
    next step began, and so when that one finished.
    """
    numbers, between = draft.steps["step"], defaultdict(list)
    for pause in sorted(draft.pauses, key=lambda pause: pause.opening.line):
        if pause.after is not None and pause.after < numbers[-1]:
            between[int(np.searchsorted(numbers, pause.after, "right"))].append(pause)
    counts = np.diff(numbers, prepend=draft.base or 0)
    pace_s = median(spans / counts)
    return {
        at + 1: _Timestamp(at + 1, pauses[-1].end + counts[at] * pace_s, True)
        for at, pauses in between.items()
        if pauses[0].length is None and pauses[0].start is None and pauses[-1].measured
    }


def _timestamps(draft: AttemptDraft) -> Iterator[_Timestamp]:
    numbers = draft.steps["step"]
    backwards = sorted(draft.pauses, key=lambda pause: -pause.opening.line)
    first_pauses = {pause.after: pause for pause in backwards}.values()
    # A pause that opens straight after a step line is stamped as that step finishes.
    tight = {p.opening for p in first_pauses if p.start and (p.step or 0) <= (p.after or 0)}
    for piece in draft.pieces[:8]:
        if not (piece.steps.size or is_tracked(piece)):
            continue
        for mark in piece.marks:
            if mark.time is None:
                continue
            if mark.after is None or mark.kind == Event.TRAIN_START:
                if is_tracked(piece) or piece.steps["step"][0] == numbers[0]:
                    yield _Timestamp(0, mark.time, mark.kind == Event.TRAIN_START)
                continue
            records = int(np.searchsorted(numbers, mark.after, "right"))
            yield _Timestamp(records, mark.time, mark.evidence in tight)


def _loop_start(
    draft: AttemptDraft, spans: Floats, opening: list[_Timestamp], later: list[_Timestamp]
) -> float:
    """Returns when steps began.

    Where no line says, that is as late as later timestamps allow, unless a crash or a long silence
    suggests that the unexplained time came at the end.
    """
    stated = [stamp.time for stamp in opening if stamp.tight]
    floor = stated[-1] if stated else max((stamp.time for stamp in opening), default=-np.inf)
    if not later:
        return floor if stated else _silence_that_fits(draft, opening) or floor
    bound = next((stamp for stamp in later if stamp.tight), later[0])
    latest = bound.time - float(spans[: bound.records].sum())
    count = draft.steps["step"][0] - (draft.base or 0)
    if count > 2 * draft.interval and floor - latest > spans[0] / 3:
        # Too many steps for the time: the log's first part is cut out, or the counter is offset.
        draft.base = int(draft.steps["step"][0]) - draft.interval
        latest += spans[0] * (1 - draft.interval / count)
        spans[0] *= draft.interval / count
    if not stated and 0 < floor - latest <= spans[0] + 1:  # Lines printed during the first record.
        return max(latest, opening[0].time)
    if stated or latest < floor:
        return floor
    if at_end := bound.records == spans.size and not bound.tight:
        latest -= sum(p.length or 0.0 for p in draft.pauses if p.after == draft.last_step)
    clean = draft.ending in (Ending.COMPLETED, Ending.CLEAN_EXIT)
    start_up_s = 30 * MINUTE if draft.ending in BY_CHOICE else 2 * MINUTE
    if at_end and opening and not clean and latest > floor + start_up_s:
        return floor
    return max(floor, latest)


def _silence_that_fits(draft: AttemptDraft, stamps: list[_Timestamp]) -> float | None:
    """Returns the start of the one silence that is just as long as the trainer's total, if any.

    Buffered standard output reaches the file on exit, below all that went to standard error.
    """
    training_s = max((m.duration_s or 0.0 for m in draft.marks.get(Event.END, ())), default=0.0)
    times = np.sort([stamp.time for stamp in stamps])
    spare_s = np.diff(times) - training_s
    fitting = times[:-1][(spare_s > -1) & (spare_s < 0.02 * training_s)]
    return float(fitting[0]) if fitting.size == 1 and training_s > 2 * MINUTE else None


def _fit(spans: Floats, unmeasured: np.ndarray, total: float, *, first: bool) -> None:
    """Changes `spans` in place to add up to `total`."""
    reported = float(spans.sum())
    spare = total - reported
    if spare > 0 and unmeasured.any():
        spans[unmeasured] += spare / unmeasured.sum()
    elif reported <= 0 or spare > max(60.0, reported * (_STRETCH - 1)):
        spans[0 if first else -1] += spare
    else:
        spans *= total / reported
