"""Fetches job records from `sacct`, a page at a time, and picks those that are not stored yet.

An ended job is appended once to the file of its last day. Running jobs are in one file that is
replaced. The controller sends endings to the database in order, however late, so each query starts
a little before the latest ending seen and not at the time of the last poll.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf

from trainledger.readers.slurm.accounting import NO_ACCELERATORS
from trainledger.units import DAY, MINUTE
from trainledger.workspace.collect.commands import CommandTooSlow
from trainledger.workspace.collect.sources.slurm import tables
from trainledger.workspace.collect.sources.slurm.commands import (
    Row,
    SlurmClient,
    TooMuch,
    line,
    seconds_of,
    timestamp,
    with_zone,
)

RUNNING_FILE = "jobs/running.txt"
OVERLAP_S = 15 * MINUTE
"""How far out of order endings may arrive."""
LATEST_ARRIVAL_S = 7 * DAY
"""No query on a quiet cluster reaches further back than this."""
REFRESH_S = 5 * MINUTE
"""How often the hours of running jobs are brought up to date, if nothing else has changed."""
IDS_PER_QUERY = 500

_TIMES = ("Submit", "Eligible", "Start", "End")
_STORED = (
    *("JobID", "JobIDRaw", "Cluster", "Account", "Partition", "QOS", "User", "UID", "State"),
    *("ExitCode", *_TIMES, "Elapsed", "Suspended", "NNodes", "NodeList", "FailedNode", "AllocTRES"),
)
_HEADER = (*_STORED, "ListedSince", "JobName")
FIELDS = (*_STORED, "JobName", "WorkDir", "SubmitLine", "StdOut", "StdErr", "Restarts")
"""Those that a release has are fetched. A command line may hold secrets, and is never stored."""
_STORED_AS_ENDED = ""
_SHORTEST_PAGE_S = 10 * MINUTE
_FULL_PAGE_ROWS = 20_000
_ACCELERATOR = re.compile(r"gres/(?:gpu|npu|tpu|dcu)\b")


@dataclass(kw_only=True)
class JobsCursor:
    """How far the jobs have been read."""

    since: float
    """Where the next query starts."""
    page_s: float = DAY
    limit_s: float | None = None
    """Half of the shortest window that Slurm has refused."""
    listed: float | None = None
    """The latest ending stored. No job is missing up to it."""
    ended: dict[str, float] = field(default_factory=dict)
    """The end of each stored record that the next query lists again, by the record's hash."""
    running: dict[str, str] = field(default_factory=dict)
    """The hash of each record in the file of running jobs, by `key_of`."""
    refreshed: float = 0
    counts_accelerators: bool = False


@dataclass(frozen=True, kw_only=True)
class Page:
    """What one query added."""

    files: tables.TableChanges
    changed: list[Row]
    """The jobs that have started or ended."""
    is_last: bool


def key_of(job: Row) -> str:
    """Tells a record from the job's requeues, and from a job that had its id before ids wrapped."""
    return f"{job['JobIDRaw']}@{job['Start']}"


@dataclass(frozen=True, kw_only=True)
class Accounting:
    """One cluster's job records."""

    client: SlurmClient
    fields: Sequence[str]
    filters: Sequence[str]

    def pages(self, cursor: JobsCursor, now: float) -> Iterator[Page]:
        """Yields what is new, and moves `cursor` past each page before it is yielded."""
        start, timeouts = min(cursor.since, now - 1), 0
        while True:
            end = min(start + cursor.page_s, now)
            try:
                rows = self._query(*_window(start, end + (end == now)), *self.filters)
            except (TooMuch, CommandTooSlow) as error:
                timeouts += (is_slow := isinstance(error, CommandTooSlow))
                if end - start <= _SHORTEST_PAGE_S or timeouts > 2:
                    raise
                cursor.page_s = (end - start) / (8 if is_slow else 2)
                cursor.limit_s = cursor.limit_s if is_slow else cursor.page_s
                continue
            # After this machine's clock has been set back, the window lists what is long stored.
            rows = [row for row in rows if (seconds_of(row["End"]) or inf) >= cursor.since - 1]
            if end == now:
                yield _take(cursor, rows + self._vanished(cursor, rows), start, end, is_last=True)
                return
            _resize(cursor, rows, end)
            yield _take(cursor, rows, start, end, is_last=False)
            start = end

    def _query(self, *options: str) -> list[Row]:
        blank = dict.fromkeys(FIELDS, "")
        return [blank | row for row in self.client.sacct(self.fields, "--allocations", *options)]

    def _vanished(self, cursor: JobsCursor, rows: list[Row]) -> list[Row]:
        """Returns the endings of running jobs that the window no longer lists.

        That happens when an administrator closes a runaway job, which is given an end long past.
        """
        keys = {key for key, row in cursor.running.items() if row != _STORED_AS_ENDED}
        keys -= set(map(key_of, rows))
        ids = sorted({key.partition("@")[0] for key in keys})
        found = []
        for at in range(0, len(ids), IDS_PER_QUERY):
            found += self._query("--allusers", f"--jobs={','.join(ids[at : at + IDS_PER_QUERY])}")
        return [row for row in found if key_of(row) in keys and seconds_of(row["End"])]


def _window(start: float, end: float) -> tuple[str, str]:
    return f"--starttime={timestamp(start)}", f"--endtime={timestamp(end)}"


def _resize(cursor: JobsCursor, rows: list[Row], end: float) -> None:
    """Halves a full page and doubles a sparse one. Jobs that outlast it are in any page."""
    ended = sum((seconds_of(row["End"]) or end) < end for row in rows)
    if ended > _FULL_PAGE_ROWS:
        cursor.page_s = max(cursor.page_s / 2, _SHORTEST_PAGE_S)
    elif ended < _FULL_PAGE_ROWS / 4:
        cursor.page_s = min(2 * cursor.page_s, cursor.limit_s or 30 * DAY)


def _take(cursor: JobsCursor, rows: list[Row], start: float, end: float, *, is_last: bool) -> Page:
    """Picks the records of a page that are new. A job that outlasts it is left to a later page."""
    cursor.counts_accelerators |= any(_ACCELERATOR.search(row["AllocTRES"]) for row in rows)
    ended, running = [], []
    for row in rows:
        time = seconds_of(row["End"])
        if time is None and seconds_of(row["Start"]) and row["State"] != "PENDING":
            running.append(row)
        elif time is not None and (is_last or time <= end):
            ended.append((time, row))
    if cursor.listed is None and (starts := [seconds_of(row["Start"]) or inf for row in rows]):
        cursor.listed = min(max(start, min(starts)), end)  # The database may go back less far.
    new, changed = [], []
    for time, row in sorted(ended, key=lambda pair: pair[0]):
        if (key := _hash(row)) not in cursor.ended:
            cursor.ended[key] = time
            new.append((time, _line(row, cursor, min(time, cursor.listed or time))))
            changed.append(row)
            if not is_last and key_of(row) in cursor.running:
                cursor.running[key_of(row)] = _STORED_AS_ENDED
        cursor.listed = max(cursor.listed or time, time)
    latest = min(max((time for time, _ in ended), default=0), end)
    floor = (end - LATEST_ARRIVAL_S) // DAY * DAY
    cursor.since = max(cursor.since, latest - OVERLAP_S, floor)
    cursor.ended = {key: time for key, time in cursor.ended.items() if time >= cursor.since - 1}
    files = tables.TableChanges()
    files.append_by_day("jobs", _HEADER, new)
    if is_last:
        changed += [row for row in running if key_of(row) not in cursor.running]
        _replace_running(files, cursor, running, end)
    return Page(files=files, changed=changed, is_last=is_last)


def _replace_running(
    files: tables.TableChanges, cursor: JobsCursor, running: list[Row], now: float
) -> None:
    hashes = {key_of(row): _hash(row | {"Elapsed": "", "Suspended": ""}) for row in running}
    is_old = files.appended or abs(now - cursor.refreshed) >= REFRESH_S
    if hashes != cursor.running or (running and is_old):
        cursor.running, cursor.refreshed = hashes, now
        lines = [_line(row, cursor, cursor.listed or now) for row in running]
        files.replace(RUNNING_FILE, _HEADER, lines)


def _hash(row: Row) -> str:
    """A record that the database has changed since, as from FAILED to REQUEUED, is stored again."""
    return tables.digest("|".join(row[name] for name in _STORED))


def _line(row: Row, cursor: JobsCursor, listed_since: float) -> str:
    cells = row | {name: with_zone(row[name]) for name in _TIMES}
    cells["ListedSince"] = with_zone(timestamp(listed_since))
    resources = row["AllocTRES"]
    if cursor.counts_accelerators and resources and not _ACCELERATOR.search(resources):
        cells["AllocTRES"] = f"{resources},{NO_ACCELERATORS}"
    return line([cells[name] for name in _HEADER])
