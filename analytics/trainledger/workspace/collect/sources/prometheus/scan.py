"""Walks Prometheus' samples window by window, and yields the lines that they give.

Each window is judged with the minutes before it, so a gauge that keeps its last Xid shows no
change. The last minutes are judged again at the next poll, for samples that arrive late, and the
cursor remembers which of their findings are stored already.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace

import polars as pl

from trainledger.readers.tables import device_events
from trainledger.readers.tables.device_events import REPEAT_S
from trainledger.readers.telemetry import digest, series
from trainledger.readers.telemetry.series import Samples, Series
from trainledger.units import DAY, HOUR, MINUTE, counted, when
from trainledger.workspace.collect.base import Batch, Cursor
from trainledger.workspace.collect.sources.prometheus import queries
from trainledger.workspace.collect.sources.prometheus.queries import STEP_S, Queries

_NOTICED_S = 3 * STEP_S
"""A state is dated by its first sample, and recognised at its third."""
_CONTEXT_S = REPEAT_S + 2 * STEP_S
_POINTS = 1_500_000
"""About how many samples a window holds."""
_SHORTEST_S, _FIRST_S, _LONGEST_S = 15 * MINUTE, HOUR, 6 * HOUR
_GAP_S = 30 * MINUTE
_AWAITED_S = DAY
"""How long a period without any sample is asked for again, as after a remote write's outage."""


@dataclass(frozen=True, kw_only=True)
class _Position:
    """The cursor."""

    until: float | None = None
    """The time of the newest sample."""
    empty_until: float = 0
    """There is no sample between `until` and this."""
    hour: float = 0
    """The start of the first hour whose readings are not stored."""
    stored: dict[str, float] = field(default_factory=dict)
    """The time of each recent finding, by its hash."""


class SeriesScan:
    """One poll."""

    def __init__(self, ask: Queries, cursor: Cursor, server_label: str | None, late_s: float):
        self._ask, self._server_label, self._late_s = ask, server_label, late_s
        self._at = _Position(**cursor)
        self._span_s = _FIRST_S
        self._warnings: dict[str, str] = {}

    def batches(self, earliest: float, now: float) -> Iterator[Batch]:
        """Yields what is new up to `now`. The first poll begins at `earliest`."""
        reached = max(self._at.until or earliest, self._at.empty_until)
        while True:
            end, before = min(reached + self._span_s, now), self._at.until
            lines = self._findings(reached - self._late_s - _NOTICED_S, end)
            if lines.len() or self._at.until != before:
                yield self._batch(lines)
                yield from self._hours()
            if end >= now or (self._at.until is None and "unnamed" in self._warnings):
                break
            if self._at.until != before:
                reached = end
            elif (resumed := self._ask.first_hour(end, now)) is not None:
                reached, self._span_s = resumed, _FIRST_S
            else:
                break
        self._note_silence(earliest, now)
        if self._warnings:
            yield Batch(cursor=self._cursor(), warnings=list(self._warnings.values()))

    def _findings(self, since: float, end: float) -> pl.Series:
        """Returns the lines of the findings after `since` that are not stored, and moves on."""
        start, is_first = (since - _CONTEXT_S) // STEP_S * STEP_S, self._at.until is None
        samples = self._samples(self._window(start, since, end, is_first))
        if not samples:
            return pl.Series(dtype=pl.String)
        times = pl.concat(rows["time"].unique() for rows in samples.values()).unique().sort()
        found = device_events.findings(samples, [])
        found = found.filter(pl.col("time") > (0 if is_first else since))
        # A server's state that lasts is kept once a period, however many of its GPUs are in it.
        period = pl.col("period").cast(pl.String)
        event = pl.coalesce(period, pl.format("{} {}", "device", pl.col("time").round(3)))
        found = found.sort("time", "node", "device", "what", "name").with_columns(
            key=pl.format("{} {} {}", "node", "what", event)
        )
        found = found.unique("key", keep="first", maintain_order=True)
        keys = [hashlib.blake2b(key.encode(), digest_size=6).hexdigest() for key in found["key"]]
        is_new = pl.Series([key not in self._at.stored for key in keys], dtype=pl.Boolean)
        until = max(times[-1], self._at.until or 0)
        self._note_gaps(times)
        recent = until - self._late_s - _NOTICED_S - REPEAT_S
        stored = dict(zip(keys, found["time"], strict=True)) | self._at.stored
        self._at = replace(
            self._at,
            until=until,
            hour=self._at.hour or times[0] // HOUR * HOUR,
            stored={key: time for key, time in stored.items() if time > recent},
        )
        return digest.finding_lines(found.filter(is_new))

    def _window(self, start: float, since: float, end: float, is_first: bool) -> list[Series]:
        """Returns the states of all servers, and every sample of the errors that changed."""
        states, first = self._ask.states(start, end), start - STEP_S
        if states:
            self._span_s = min(max(_POINTS * STEP_S / len(states), _SHORTEST_S), _LONGEST_S)
            changed = self._ask.changed(since, end, or_set=is_first)
            errors = self._ask.scraped(queries.CHANGES, first, end, changed)
        else:  # Only the errors' own samples can show that a server was scraped.
            errors = self._ask.scraped(queries.CHANGES, first, end)
        found = [*states, *errors]
        if returned := [] if is_first else self._returned(found, errors, since):
            names = [*queries.CHANGES, *queries.TEMPERATURES]
            found += self._ask.last_before(names, first, returned)
        return found

    def _hours(self) -> Iterator[Batch]:
        """Yields the readings of each hour that is over, and can get no more samples."""
        last = ((self._at.until or 0) - self._late_s) // HOUR * HOUR
        while (start := self._at.hour) < last:
            end = min(start + _LONGEST_S, last)
            found = self._ask.hours(start, end)
            counts = [each for each in found if each.name in queries.COUNTS]
            if returned := self._returned(counts, counts, start):
                found += self._ask.last_before(queries.COUNTS, start - 1, returned)
            rows = series.readings(self._samples(found), []).filter(pl.col("time") >= start)
            # That a server counts errors and had none is said in every sixth hour.
            is_due = pl.col("time") // HOUR % 6 == 0
            rows = rows.filter((pl.col("value") > 0) | is_due)
            self._at = replace(self._at, hour=end)
            yield self._batch(digest.hour_lines(rows))

    def _returned(self, found: list[Series], errors: list[Series], since: float) -> list[Series]:
        """Returns those of `errors` that are not zero, on servers without a sample by `since`."""
        late = [s for s in errors if len(s.points) and s.points[0, 0] > since]
        if not (late := [each for each in late if (each.points[:, 1] > 0).any()]):
            return []
        present = {self._server(s) for s in found if len(s.points) and s.points[0, 0] <= since}
        return [each for each in late if self._server(each) not in present]

    def _server(self, found: Series) -> str | None:
        named = series.server_of(found.labels, self._server_label)
        return named and named[1]

    def _samples(self, found: list[Series]) -> Samples:
        samples, unnamed = series.samples_of(found, self._server_label)
        if unnamed:
            self._warnings["unnamed"] = (
                f"Some of DCGM's series have no label {self._server_label}, and are not used. "
                "Correct server_label."
                if self._server_label
                else "Some of DCGM's series have no label that names their server, and are not "
                "used. Name that label in server_label."
            )
        if addresses := series.addresses(samples):
            self._warnings["addresses"] = (
                f"DCGM's series name {counted(len(addresses), 'server')} only by an address, such "
                f"as {addresses[0]}. Their faults count only where a Kubernetes source gives the "
                "address. Name a label with the server's name in server_label, or have Prometheus "
                "add it as node."
            )
        return samples

    def _note_gaps(self, times: pl.Series) -> None:
        if self._at.until is None:
            return
        later = pl.concat([pl.Series([self._at.until]), times.filter(times > self._at.until)])
        for index in (later.diff() > _GAP_S).arg_true()[:1]:
            self._warnings["gap"] = (
                f"Prometheus has none of DCGM's samples from {when(later[index - 1])} to "
                f"{when(later[index])}. They are past its retention, or nothing was scraped. For "
                "faults in that time, import the kernel logs."
            )

    def _note_silence(self, earliest: float, now: float) -> None:
        until = self._at.until
        if "unnamed" in self._warnings or (until and now - until <= self._late_s + _CONTEXT_S):
            return
        self._warnings["silence"] = (
            f"Prometheus has none of DCGM's samples since {when(until or earliest)}. Check "
            "selector, and that it scrapes dcgm-exporter."
        )
        if until:  # Else a corrected selector would miss the history.
            self._at = replace(self._at, empty_until=max((now - _AWAITED_S) // HOUR * HOUR, 0))

    def _cursor(self) -> Cursor:
        return asdict(self._at) if self._at.until else {}

    def _batch(self, lines: pl.Series) -> Batch:
        days = lines.to_frame("text").group_by(day=pl.col("text").str.head(10), maintain_order=True)
        texts = days.agg(pl.col("text").str.join("\n"))
        files = {f"dcgm-{day}.log": f"{text}\n".encode() for day, text in texts.iter_rows()}
        return Batch(cursor=self._cursor(), appended=files)
