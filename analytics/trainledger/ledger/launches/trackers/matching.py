"""Finds which launch of the logs each tracker's record belongs to, on evidence."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from trainledger import hosts, ids
from trainledger.clocks.trackers import run_folders
from trainledger.ledger.launches import names
from trainledger.ledger.launches.launch import RANKS_APART_S, START_UP_S, Launch, are_two_jobs
from trainledger.ledger.launches.pieces import Piece
from trainledger.ledger.launches.same_steps import are_in_step, have_same_losses
from trainledger.ledger.launches.step_records import median
from trainledger.ledger.launches.trackers.numbering import Numbering, find_numbering, interval_of
from trainledger.records import Event, Setting


class Tie(IntEnum):
    """What a log and a tracker's record both name."""

    NOTHING = 0
    JOB = 1
    RUN = 2
    FOLDER = 3
    """W&B's folder for one launch."""


@dataclass(eq=False)
class TrackerMatch:
    """A launch of the logs and its trackers' records."""

    launch: Launch
    records: list[Launch]
    """The best first."""
    numbering: Numbering | None
    """That of the first."""
    copies: list[Launch] = field(default_factory=list)
    """The same launch in other logs, which nothing but the tracker ties to it."""
    is_shared: bool = False
    """The record also covers launches that the log shows before or after this one."""


class _Pair(NamedTuple):
    record: Launch
    launch: Launch
    tie: Tie
    numbering: Numbering | None


def match(records: Sequence[Launch], launches: Sequence[Launch]) -> list[TrackerMatch]:
    """Pairs records with launches, on the strongest evidence first."""
    pairs = sorted(_pairs(records, launches), key=_strength, reverse=True)
    of_launch: dict[Launch, TrackerMatch] = {}
    of_record: dict[Launch, TrackerMatch] = {}
    for record, launch, _, numbering in pairs:
        if record not in of_record and launch not in of_launch:
            of_launch[launch] = of_record[record] = TrackerMatch(launch, [record], numbering)
    for record, launch, tie, numbering in pairs:
        if record not in of_record and (found := of_launch.get(launch)):
            first = found.records[0]
            at_once = min(first.end, record.end) > max(first.start, record.start)
            is_other_tracker = first.lead.source.format != record.lead.source.format
            if tie == Tie.FOLDER or (at_once and (is_other_tracker or tie == Tie.RUN)):
                found.records.append(record)
                of_record[record] = found
        elif launch not in of_launch and (found := of_record.get(record)):
            is_same = _add_other_log(found, launch, tie, numbering)
            of_launch |= {launch: found} if is_same else {}
    return list(dict.fromkeys(of_launch.values()))


def _add_other_log(
    found: TrackerMatch, launch: Launch, tie: Tie, numbering: Numbering | None
) -> bool:
    """Takes in a second launch that the record fits, if it is the same one. Returns whether."""
    if any(not launch.writers.isdisjoint(part.writers) for part in (found.launch, *found.copies)):
        is_covered = tie == Tie.FOLDER or (tie and numbering)
        found.is_shared |= bool(is_covered and launch.lead.steps.size)
        return False
    # W&B's copy of a killed job's output may be too short to be known by its losses.
    if found.launch.lead.steps.size < 3 and numbering and numbering.same_losses >= 3:
        found.copies.append(found.launch)
        found.launch, found.numbering = launch, numbering
        return True
    found.copies += [launch] * (tie == Tie.FOLDER)
    return tie == Tie.FOLDER


def _strength(pair: _Pair) -> tuple[bool, bool, bool, Tie, bool, float, float]:
    record, launch, tie, numbering = pair
    steps_apart = np.inf
    if numbering:
        steps_apart = abs(numbering.steps[-1] - launch.latest.steps["step"][-1])
    return (
        tie == Tie.FOLDER,
        bool(numbering and numbering.same_losses),
        bool(record.lead.steps.size) == bool(launch.lead.steps.size) and bool(tie),
        tie,
        bool(launch.lead.steps.size),
        -steps_apart,
        -abs(record.start - launch.start) if launch.dated else -np.inf,
    )


def _pairs(records: Sequence[Launch], launches: Sequence[Launch]) -> Iterator[_Pair]:
    """Yields the records and launches that evidence ties, and that nothing keeps apart."""
    named: dict[Hashable, list[Launch]] = defaultdict(list)
    for launch in launches:
        for key in _keys(launch):
            named[key].append(launch)
    stepping = [launch for launch in launches if launch.lead.steps.size]
    for record in records:
        ties = dict.fromkeys(stepping if record.lead.steps.size else (), Tie.NOTHING)
        for key in sorted(_keys(record)):
            ties |= dict.fromkeys(named.get(key, ()), key[0])
        for launch, tie in ties.items():
            if len({launch.lead.cluster, record.lead.cluster} - {None}) > 1:
                continue
            if tie < Tie.FOLDER and not may_be_at_once(record, launch):
                continue
            if not tie and (_name_other_runs(record, launch) or _begin_apart(record, launch)):
                continue
            numbering = find_numbering(record.lead, launch.lead, is_tied=bool(tie))
            if tie or _is_shown_by_steps(record, launch, numbering):
                yield _Pair(record, launch, tie, numbering)


def _keys(launch: Launch) -> set[tuple[Tie, str]]:
    """Returns all that its pieces name. A pod's name is also its host's."""
    found = {(Tie.JOB, launch.job_id)}
    for piece in launch.pieces:
        found.update((Tie.FOLDER, folder) for folder in run_folders(piece.source))
        found.update((Tie.JOB, name) for name in (piece.source.job_id, piece.stream))
        found.update(
            (_TIES[mark.name], mark.value)
            for mark in piece.marks
            if mark.kind == Event.SETTING and mark.name in _TIES
        )
    return {(tie, name) for tie, name in found if name}


_TIES: dict[str | None, Tie] = {
    Setting.JOB_ID: Tie.JOB,
    Setting.TRACKER_HOST: Tie.JOB,
    Setting.TRACKER_ID: Tie.RUN,
    Setting.TRACKER_RUN: Tie.FOLDER,
}


def may_be_at_once(record: Launch, launch: Launch) -> bool:
    """Returns whether the launch's timestamps, if it has any, leave room for the record."""
    if not launch.dated:
        return True
    if launch.lead.has_dated_steps or any(
        mark.kind == Event.END and mark.instant for piece in launch.pieces for mark in piece.marks
    ):
        begun = any(piece.has(Event.LAUNCH, Event.WRAPPER_START) for piece in launch.pieces)
        early_s = RANKS_APART_S if begun or launch.lead.has_dated_steps else np.inf
        return record.start <= launch.end + 1 and launch.start <= record.end + early_s
    return record.start <= launch.end + START_UP_S and launch.start <= record.end + RANKS_APART_S


def _name_other_runs(record: Launch, launch: Launch) -> bool:
    """Returns whether each names a job or a W&B folder, and so another one."""
    is_task = "_" in (launch.job_id or "")  # An array's task has a second id.
    if are_two_jobs(record.job_id, launch.job_id) and not is_task:
        return True
    return all(any(tie == Tie.FOLDER for tie, _ in _keys(part)) for part in (record, launch))


def _begin_apart(record: Launch, launch: Launch) -> bool:
    """A quick test that rules out most undated logs."""
    ours, theirs = record.lead, launch.lead
    if theirs.has_dated_steps:
        return False
    slack = max(interval_of(ours), interval_of(theirs)) + 1
    return bool(abs(ours.steps["step"][0] - theirs.steps["step"][0]) > slack)


def _is_shown_by_steps(record: Launch, launch: Launch, numbering: Numbering | None) -> bool:
    """Returns whether two that name nothing in common are one launch all the same."""
    ours, theirs = record.lead, launch.lead
    both_dated = ours.has_dated_steps and theirs.has_dated_steps
    if numbering and numbering.same_losses >= 3:
        # One seed gives the same losses in every launch.
        return are_in_step(ours, theirs) if both_dated else _end_alike(record, launch, numbering)
    if not both_dated or launch.same_folder(ours) is False:
        return False
    is_near = launch.same_folder(ours) or names.are_near(ours.source.folder, theirs.source.folder)
    slack_s = 30 + 2 * max(median(np.diff(piece.steps["time"][-20:])) for piece in (ours, theirs))
    ends = (np.nanmax(piece.steps["time"]) for piece in (ours, launch.latest))
    if not abs(np.subtract(*ends)) <= min(
        slack_s, RANKS_APART_S + (record.end - record.start) / 20
    ):
        return False
    if numbering and are_in_step(ours, theirs) and have_same_losses(ours, theirs) is not False:
        return bool(is_near or _share_a_name(record, launch))
    begins_within = launch.start - RANKS_APART_S <= record.start <= theirs.steps["time"][0] + 1
    return bool(is_near and begins_within and not numbering)


def _end_alike(record: Launch, launch: Launch, numbering: Numbering) -> bool:
    """Returns whether both end on one step, or the shorter may not have reached its end."""
    beyond = numbering.steps[-1] - launch.latest.steps["step"][-1]
    if abs(beyond) <= max(interval_of(record.lead), interval_of(launch.lead)) + 1:
        return True
    return not (launch if beyond > 0 else record).ended


def _share_a_name(record: Launch, launch: Launch) -> bool:
    """Returns whether the log states the record's name or host."""
    name, host = (record.settings.get(key) for key in (Setting.TRACKER_NAME, Setting.TRACKER_HOST))
    if names.distinctive(name) and name == launch.settings.get(Setting.RUN_NAME):
        return True
    marks = (mark for piece in launch.pieces for mark in piece.marks if mark.name == Setting.HOST)
    return bool(host and hosts.canonical(host) in {hosts.canonical(m.value or "") for m in marks})


def cut_at_logged_launches(pieces: Sequence[Piece], launches: Sequence[Launch]) -> list[Piece]:
    """Cuts an MLflow run where a log shows a resume that repeated no step, and so left no mark."""
    resumed = [
        launch
        for launch in launches
        if launch.lead.steps.size and launch.lead.steps["step"][0] > interval_of(launch.lead)
    ]
    found: list[Piece] = []
    for piece in pieces:
        may_resume = piece.source.format == "tracker/mlflow" and piece.has_dated_steps
        rows = {_row_resumed(piece, launch) for launch in resumed if may_resume} - {0}
        found += _parts(piece, sorted(rows)) if rows else [piece]
    return found


def _row_resumed(piece: Piece, launch: Launch) -> int:
    """Returns the first of the piece's records that the launch logged after a pause; else 0."""
    steps, log = piece.steps, launch.lead
    row = int(np.searchsorted(steps["step"], log.steps["step"][0]))
    if not 0 < row < steps.size:
        return 0
    gaps = np.diff(steps["time"])
    if not gaps[row - 1] > 1.5 * median(gaps[np.isfinite(gaps)]):
        return 0
    before, after = steps["time"][row - 1 : row + 1]
    if log.has_dated_steps and not before <= launch.start <= after + 1:
        return 0
    is_named = (Tie.RUN, piece.settings.get(Setting.TRACKER_ID)) in _keys(launch)
    numbering = find_numbering(piece, log, is_tied=False)
    return row if is_named or (numbering and numbering.same_losses >= 3) else 0


def _parts(piece: Piece, rows: Sequence[int]) -> Iterator[Piece]:
    for low, high in pairwise([0, *rows, piece.steps.size]):
        steps, landmarks = piece.steps[low:high], piece.landmarks
        first, last = steps["step"][[0, -1]]
        marks = [
            mark
            for mark in piece.marks
            if (not low if mark.after is None else first <= mark.after <= last)
        ]
        lines = [*steps["line"][[0, -1]].tolist(), *(mark.line for mark in marks)]
        span = (min(lines), max(lines))
        if low and landmarks:
            landmarks = replace(
                landmarks, anchor=ids.part_anchor(landmarks.anchor, first), names=()
            )
        yield replace(
            piece,
            steps=steps,
            marks=marks,
            first_line=span[0],
            last_line=span[1],
            landmarks=landmarks and replace(landmarks, span=span),
        )
