"""Asks Prometheus for as few of DCGM's samples as show every finding.

No query relies on Prometheus' lookback, which repeats a dead exporter's last value for minutes.
"""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from trainledger.readers.telemetry.fields import DCGM
from trainledger.readers.telemetry.series import DEVICE_LABELS, SERVER_LABELS, Series, server_of
from trainledger.units import DAY, HOUR, MINUTE
from trainledger.workspace.collect.sources.prometheus.client import PrometheusClient

STEP_S = MINUTE
"""How often the states that last are sampled."""
_COARSE_S = 5 * MINUTE
_REMEMBERED_S = 7 * DAY
"""How far back the last samples of a server that was away are looked for."""
_SERVERS_PER_QUERY = 50


def _names(*fields: str) -> list[str]:
    return [name for name, field in DCGM.items() if field.name in fields]


STATES = _names("temperature_c", "sm_clock", "utilisation", "throttle_bits", "thermal_violation")
CHANGES = _names(
    *("xid", "remap_failed", "remap_pending", "rows_uncorrectable", "rows_correctable"),
    "double_bit",
)
TEMPERATURES, COUNTS = _names("temperature_c"), _names("corrected_errors", "link_flaps")


class Queries:
    """The queries for one selection of series."""

    def __init__(self, client: PrometheusClient, selector: str, server_label: str | None) -> None:
        self._client, self._selector, self._server_label = client, selector, server_label
        servers = (server_label,) if server_label else SERVER_LABELS
        self._labels = ", ".join(dict.fromkeys((*servers, *DEVICE_LABELS, "cluster")))
        self._by = f"by ({self._labels})"

    def states(self, start: float, end: float) -> list[Series]:
        """Returns every GPU's temperature, clock, utilisation and throttling, minute by minute."""
        latest = f"last_over_time({self._select(STATES)}[{STEP_S:.0f}s])"
        query = f"max by (__name__, {self._labels}) ({latest})"
        return self._client.stepped("", query, start, end // STEP_S * STEP_S, STEP_S)

    def hours(self, start: float, end: float) -> list[Series]:
        """Returns the means and counts behind hourly readings, timed at their periods' ends."""
        found = []
        for name in self._exported([*TEMPERATURES, *COUNTS], start, end):
            query = self._over(name, "max" if name in COUNTS else "avg", _COARSE_S)
            found += self._client.stepped(name, query, start, end, _COARSE_S)
        return [replace(series, points=series.points - (1, 0)) for series in found]

    def changed(self, since: float, end: float, *, or_set: bool) -> list[Series]:
        """Returns the Xid gauges and error counters that changed or appeared after `since`.

        With `or_set`, it returns all that are not zero.
        """
        start = end - math.floor((end - since) / _COARSE_S) * _COARSE_S
        found = []
        for name in self._exported(CHANGES, start, end):
            high, low = (self._over(name, how, 2 * _COARSE_S) for how in ("max", "min"))
            earlier = self._over(name, "min", _COARSE_S, offset_s=_COARSE_S)
            query = (
                f"{high} > 0" if or_set else f"{high} > 0 unless ({high} == {low} and {earlier})"
            )
            found += self._client.stepped(name, query, start, end, _COARSE_S)
        return found

    def scraped(
        self, names: Collection[str], start: float, end: float, of: Iterable[Series] | None = None
    ) -> list[Series]:
        """Returns every scraped sample: of all servers, or of those that some series are from."""
        return [
            series
            for servers in ([""] if of is None else self._matchers(of))
            for series in self._client.raw("", self._select(names, servers), start, end)
        ]

    def last_before(self, names: Collection[str], time: float, of: list[Series]) -> list[Series]:
        """Returns the last hour's samples of servers that had none just before `time`."""
        by_hour: dict[float, list[Series]] = {}
        for servers in self._matchers(of):
            query = f"count {self._by} (last_over_time({self._select(names, servers)}[1h]))"
            for series in self._client.stepped("", query, time - _REMEMBERED_S, time, HOUR):
                by_hour.setdefault(series.points[-1, 0], []).append(series)
        return [
            series
            for end, seen in by_hour.items()
            for series in self.scraped(names, end - HOUR, end, seen)
        ]

    def first_hour(self, start: float, end: float) -> float | None:
        """Returns when the first hour after `start` begins that has any sample, if one does."""
        query = f"count(last_over_time({self._select(DCGM)}[1h]))"
        while start < end:
            last = start + min(6, math.ceil((end - start) / HOUR)) * HOUR
            if found := self._client.stepped("", query, start + HOUR, last, HOUR):
                return float(found[0].points[0, 0] - HOUR)
            start = last
        return None

    def _exported(self, names: list[str], start: float, end: float) -> list[str]:
        """Returns those of the names that have samples. Most are not exported by default."""
        query = f"count by (__name__) (last_over_time({self._select(names)}[{_COARSE_S:.0f}s]))"
        return sorted(
            {each.name for each in self._client.stepped("", query, start, end, _COARSE_S)}
        )

    def _over(self, name: str, how: str, range_s: float, offset_s: float = 0) -> str:
        """Joins a GPU's series, of which there is one for each pod, job and MIG instance."""
        offset = f" offset {offset_s:.0f}s" if offset_s else ""
        window = f"{self._select([name])}[{range_s:.0f}s]{offset}"
        return f"{'min' if how == 'min' else 'max'} {self._by} ({how}_over_time({window}))"

    def _select(self, names: Collection[str], servers: str = "") -> str:
        named = f'__name__{"=" if len(names) == 1 else "=~"}"{"|".join(names)}"'
        return f"{{{', '.join(filter(None, (named, servers, self._selector)))}}}"

    def _matchers(self, found: Iterable[Series]) -> Iterator[str]:
        """Yields label matchers that together select the servers of some series."""
        by_label: dict[str, set[str]] = {}
        for series in found:
            if named := server_of(series.labels, self._server_label):
                by_label.setdefault(named[0], set()).add(series.labels[named[0]])
        for label, values in by_label.items():
            escaped = [re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", name) for name in sorted(values)]
            for first in range(0, len(escaped), _SERVERS_PER_QUERY):
                pattern = "|".join(escaped[first : first + _SERVERS_PER_QUERY])
                yield f"{label}=~{json.dumps(pattern, ensure_ascii=False)}"
