"""Cuts each log into pieces, one for each launch that it shows."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl

from trainledger.books import Evidence, Span
from trainledger.ledger.launches import garbled
from trainledger.ledger.launches.cuts import find_cuts
from trainledger.ledger.launches.marks import Mark
from trainledger.ledger.launches.step_records import FIGURES, NO_STEPS, Steps
from trainledger.ledger.logs import Logs
from trainledger.records import Clock, Event, Reading, Setting, Source

_OF_A_TRAINER = (Event.LAUNCH, Event.TRAIN_START, Event.INITIALISED)


@dataclass(eq=False, kw_only=True)
class Piece:
    """What one stream of one source says about one attempt."""

    source: Source
    cluster: str | None
    stream: str | None
    lane: str | None
    steps: Steps
    """Each step once, in order."""
    marks: list[Mark]
    first_line: int
    last_line: int
    at_start: bool = False
    sampled: bool = False
    """Each reported duration is that of one step, and not the mean of its record."""
    clock: str = Clock.UTC
    """That of its steps, else of its first stamp."""
    rank: int | None = None
    """The rank that printed its first step, where the line says."""
    anchor: str = ""
    renumbered: int = 0
    """What was added to its step numbers to match its trainer's own."""
    settings: dict[str, str] = field(init=False)
    stamped: bool = field(init=False)
    start: float | None = field(init=False)
    """Its first and last instants; elapsed times are none."""
    end: float | None = field(init=False)

    def __post_init__(self) -> None:
        self.settings = {
            mark.name: mark.value
            for mark in reversed(self.marks)
            if mark.kind == Event.SETTING and mark.name and mark.value
        }
        self.stamped = not self.steps.blank("time").all()
        times = [mark.instant for mark in self.marks if mark.instant is not None]
        if self.stamped and self.clock != Clock.RELATIVE:
            times += [np.nanmin(self.steps["time"]), np.nanmax(self.steps["time"])]
        self.start, self.end = (float(min(times)), float(max(times))) if times else (None, None)

    @property
    def job_id(self) -> str | None:
        return self.settings.get(Setting.JOB_ID) or self.source.job_id

    @property
    def folder(self) -> str:
        return self.source.path.rpartition("/")[0]

    @property
    def stem(self) -> str:
        """Shared by `train.out`, `train.err` and `train.out.1.gz`."""
        return PurePath(self.source.path).name.partition(".")[0]

    @property
    def of_a_trainer(self) -> bool:
        """False for a launcher's or scheduler's output alone."""
        return bool(self.steps.size) or self.has(*_OF_A_TRAINER)

    @property
    def span(self) -> Span:
        return Span(self.source.id, self.first_line, self.last_line, self.stream)

    def has(self, *kinds: str) -> bool:
        return any(mark.kind in kinds for mark in self.marks)

    @property
    def opening(self) -> Evidence:
        return Evidence(self.source.id, self.first_line)


def cut_pieces(logs: Logs) -> list[Piece]:
    """A piece's records name their source by its place in `logs.readings`."""
    pieces = []
    for index, reading in enumerate(logs.readings):
        source, cluster = reading.source, logs.clusters[reading.source.id]
        if reading["steps"].height or reading["events"].height:
            for stream in _streams(reading, logs.as_read[source.id]):
                pieces += _pieces(source, index, cluster, *stream)
        elif reading["signals"].height:
            pieces.append(
                Piece(
                    source=source,
                    cluster=cluster,
                    stream=None,
                    lane=None,
                    steps=NO_STEPS,
                    marks=[],
                    first_line=1,
                    last_line=source.lines,
                )
            )
    return pieces


def _streams(
    reading: Reading, as_read: Reading
) -> Iterator[tuple[Any, Any, pl.DataFrame, pl.DataFrame]]:
    """Stream, lane, steps and events."""
    steps, events = (
        reading[name].hstack([as_read[name]["time"].alias("spelt")]) for name in ("steps", "events")
    )
    keys = ["stream", "lane"]
    streams, lanes = ({*_values(steps[key]), *_values(events[key])} for key in keys)
    if len(streams) == len(lanes) == 1:
        yield streams.pop(), lanes.pop(), steps, events
        return
    by_stream = [frame.partition_by(keys, as_dict=True) for frame in (steps, events)]
    for stream, lane in sorted({*by_stream[0], *by_stream[1]}, key=str):
        own_steps = by_stream[0].get((stream, lane), steps.clear())
        yield stream, lane, own_steps, by_stream[1].get((stream, lane), events.clear())


def _values(names: pl.Series) -> list[str | None]:
    if (nulls := names.null_count()) == names.len():
        return [None] * min(nulls, 1)
    codes = names.to_physical()
    return [names[0]] if not nulls and codes.min() == codes.max() else names.unique().to_list()


def _pieces(
    source: Source,
    index: int,
    cluster: str | None,
    stream: str | None,
    lane: str | None,
    steps: pl.DataFrame,
    events: pl.DataFrame,
) -> list[Piece]:
    steps = garbled.without_garbled(steps, events)
    records = Steps.of(steps, index)
    garbled.blank_lone_stamps(records)
    at_start = bool(steps["at_start"].any())
    by_line = _in_line_order(records["line"], events["line"].to_numpy())
    marks = _marks(source.id, events, _positions(records, events, by_line, at_start))
    ranks = np.broadcast_to(-1, steps.height)
    if steps["rank"].null_count() < steps.height:
        given = steps["rank"]
        ranks = (given.fill_null(-1) if given.has_nulls() else given).to_numpy()
    cuts = [*find_cuts(records, ranks, marks), (records.size, len(marks))]
    pieces = []
    for (low, first), (high, last) in itertools.pairwise(cuts):
        own, rows = marks[first:last], records[low:high]
        if not own and not rows.size:
            continue
        if rows.size:
            reached = np.maximum.accumulate(rows["step"])
            for mark in own:
                if mark.position > low:
                    mark.after = int(reached[min(mark.position, high) - low - 1])
        lines = [mark.line for mark in own]
        lines += [int(rows["line"].min()), int(rows["line"].max())] if rows.size else []
        blank = rows.blank("time")
        timed = [] if blank.all() else [low + int(blank.argmin())]
        clocks = [steps["clock"][row] for row in timed]
        clocks += [mark.clock for mark in own if mark.time is not None]
        if by_line and clocks and clocks[0] != Clock.RELATIVE:
            garbled.blank_foreign_stamps(rows, own, low)
        piece = Piece(
            source=source,
            cluster=cluster,
            stream=stream,
            lane=lane,
            steps=each_step_once(rows),
            marks=own,
            first_line=min(lines),
            last_line=max(lines),
            at_start=at_start,
            sampled=bool(steps["sampled"].any()),
            clock=clocks[0] if clocks else Clock.RELATIVE,
            rank=int(ranks[low]) if rows.size and ranks[low] >= 0 else None,
        )
        spelt = [mark.spelt for mark in own if mark.instant and mark.after is None]
        spelt += [steps["spelt"][row] for row in timed]
        piece.anchor = anchor(piece.job_id or piece.stem, stream, lane, spelt[:1] or min(lines))
        pieces.append(piece)
    if by_line and pieces:
        _close_gaps(pieces, source.lines)
    return pieces


def anchor(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _close_gaps(pieces: Sequence[Piece], lines: int) -> None:
    """Lines between two pieces, such as a traceback, belong to the earlier one."""
    pieces[0].first_line = 1
    for piece, following in itertools.pairwise(pieces):
        piece.last_line = max(piece.last_line, following.first_line - 1)
    pieces[-1].last_line = max(pieces[-1].last_line, lines)


def _in_line_order(step_lines: np.ndarray, event_lines: np.ndarray) -> bool:
    one_line = step_lines.size > 1 and step_lines[0] == step_lines[-1]
    return not one_line and all((a[1:] >= a[:-1]).all() for a in (step_lines, event_lines))


def _positions(records: Steps, events: pl.DataFrame, by_line: bool, at_start: bool) -> list[int]:
    """How many step records come before each event."""
    if by_line or np.isnan(records["time"]).any():
        found = np.searchsorted(np.maximum.accumulate(records["line"]), events["line"].to_numpy())
    else:
        times = events["time"].forward_fill().fill_null(-np.inf).to_numpy()
        reached = np.maximum.accumulate(records["time"])
        opens = events["kind"].is_in([Event.LAUNCH, Event.TRAIN_START]).to_numpy()
        before, after = (np.searchsorted(reached, times, side) for side in ("left", "right"))
        found = np.where(opens | at_start, before, after)
    return list(np.maximum.accumulate(found).tolist())


def _marks(source_id: str, events: pl.DataFrame, positions: list[int]) -> list[Mark]:
    names = (
        "line",
        "kind",
        "time",
        "clock",
        "spelt",
        "step",
        "duration_s",
        "name",
        "value",
        "rank",
    )
    columns = [events[name].to_list() for name in names]
    columns[names.index("duration_s")] = garbled.possible_durations(events)
    return [Mark(source_id, *row) for row in zip(*columns, positions, strict=True)]


def each_step_once(records: Steps) -> Steps:
    """The first record of each step, with blanks filled from the others."""
    numbers = records["step"]
    if (numbers[1:] > numbers[:-1]).all():
        return records
    ordered = records[np.argsort(numbers, kind="stable")]
    opens: np.ndarray = np.r_[True, ordered["step"][1:] != ordered["step"][:-1]]
    once, owner = ordered[opens], np.cumsum(opens) - 1
    for name in ("time", "duration_s", *FIGURES):
        useful = ~ordered.blank(name) & once.blank(name)[owner]
        if name in ("loss", "grad_norm"):  # one rank's NaN is the step's
            useful |= ~np.isfinite(ordered[name])
        rows = np.flatnonzero(useful)[::-1]
        for column in (name, "source", "line") if name == "loss" else (name,):
            once[column][owner[rows]] = ordered[column][rows]  # `once` has columns of its own
    return once
