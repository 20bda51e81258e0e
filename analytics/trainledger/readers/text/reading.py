"""A text log and its grammar to records."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from trainledger.clocks.timestamps import DateOrder, Stamps
from trainledger.errors import InputError
from trainledger.notices import Notice
from trainledger.readers.base import Parsed
from trainledger.readers.text import clocks, elapsed, launches
from trainledger.readers.text.event_checks import drop_stray_save_ends, tidied
from trainledger.readers.text.grammar import Grammar, Hint, Mark, setting
from trainledger.readers.text.launches import Steps
from trainledger.readers.text.scanner import Scan, scan
from trainledger.readers.text.trainers import epochs
from trainledger.records import SCHEMAS, Event, Setting, table

Chunks = Callable[[], Iterator[bytes]]

_CUT = "its last line is incomplete, so it was cut short or is still being written."


def read_log(chunks: Chunks, grammar: Grammar, date_order: DateOrder | None) -> Parsed:
    found = _scanned(chunks, grammar, grammar.date_order or date_order)
    notes = [_CUT] * found.cut_short
    marks = epochs.in_steps(found.marks, found.steps)
    signals = pl.concat(found.signals) if found.signals else pl.DataFrame()
    steps = found.steps
    if found.yearless:
        steps, signals = clocks.dated(marks, [steps, signals])
    zone, unclear = clocks.stated_zone(marks)
    if unclear and not zone:
        notes.append(f"{unclear} is the name of several time zones. Give --timezone.")
    by_scheduler = {mark.line for mark in marks if mark.hint == Hint.SCHEDULER}
    troubled = _stamped_lines(signals)
    by_elapsed = elapsed.is_the_clock(steps)
    if by_elapsed:
        steps = elapsed.past_midnight(steps).with_columns(time=pl.lit(None, pl.Float64))
    fallen = {*launches.falls(steps), *(elapsed.resets(steps) if by_elapsed else ())}
    groups = launches.with_launches(marks, Steps.of(steps), fallen, troubled)
    if grammar.inferred:
        drop_stray_save_ends(marks, len(groups))
    parts, placing = _parts(steps, groups), list[Notice]()
    if by_elapsed:
        parts, placing = elapsed.placed(parts, groups)
        steps = pl.concat(parts, how="diagonal_relaxed")
    marks = [
        mark
        for group, part in zip(groups, parts, strict=True)
        for mark in tidied(
            _with_total(group, part), Steps.of(part), relaunched=group is not groups[-1]
        )
    ]
    tables = {"steps": steps, "events": _events(marks, by_scheduler), "signals": signals}
    lines = [frame["line"].to_numpy() for frame in tables.values() if frame.height]
    used = np.zeros(found.lines + 1, dtype=np.bool_)
    for each in lines:
        used[each] = True
    return Parsed(
        tables={name: table(name, frame) for name, frame in tables.items() if frame.height},
        lines=found.lines,
        recognised=int(np.count_nonzero(used)),
        rejected=found.rejected,
        format=f"text/{grammar.name}",
        zone=zone,
        inferred=grammar.inferred,
        warnings=tuple(notes),
        notices=tuple(placing),
    )


def _scanned(chunks: Chunks, grammar: Grammar, date_order: DateOrder | None) -> Scan:
    stamps = Stamps(date_order)
    found = scan(chunks(), grammar, stamps)
    told = found.steps.height or any(mark.kind in (Event.LAUNCH, Event.END) for mark in found.marks)
    if not (stamps.open_date and told):
        return found
    order = stamps.evident_order()
    if order is None:
        raise InputError(
            f"the date {stamps.open_date} could be day first or month first, and nothing in the "
            "file settles it. Give --date-order dmy or --date-order mdy."
        )
    return found if order == "mdy" else scan(chunks(), grammar, Stamps(order))


def _stamped_lines(frame: pl.DataFrame) -> list[int]:
    if not frame.height:
        return []
    return list(frame["line"].to_numpy()[~np.isnan(frame["time"].to_numpy())].tolist())


def _parts(steps: pl.DataFrame, groups: list[list[Mark]]) -> list[pl.DataFrame]:
    """The steps of each launch."""
    cuts = steps["line"].to_numpy().searchsorted([group[0].line for group in groups[1:]]).tolist()
    return [steps.slice(start, end - start) for start, end in pairwise([0, *cuts, steps.height])]


def _with_total(marks: list[Mark], steps: pl.DataFrame) -> list[Mark]:
    """Adds the last step that the step lines declare."""
    if "total" not in steps.columns or steps["total"].null_count() == steps.height:
        return marks
    line, total = steps.select("line", "total").drop_nulls().row(-1)
    mark = setting(Setting.LAST_STEP, total)
    mark.line, mark.hint = line, Hint.WEAK
    return sorted([*marks, mark], key=lambda each: each.line)


def _events(marks: list[Mark], by_scheduler: set[int]) -> pl.DataFrame:
    for mark in marks:
        if mark.kind in (Event.WRAPPER_START, Event.ALIVE):
            mark.value = None
    schema = SCHEMAS["events"]
    plain: dict[str, list[Any]] = {
        "kind": [mark.kind.value for mark in marks],
        "name": [mark.name and str(mark.name) for mark in marks],
        "by_scheduler": [mark.line in by_scheduler for mark in marks],
    }
    for name in ("rank", "step", "duration_s", "value"):
        plain[name] = [getattr(mark, name) for mark in marks]
    columns = [pl.Series(name, values, schema[name]) for name, values in plain.items()]
    return clocks.times_of(marks).hstack(columns)
