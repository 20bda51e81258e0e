"""The fourth stage of a booking: the clocks of exports and system logs, from the logs near them."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, reduce
from operator import or_

import polars as pl

from trainledger.clocks import days, system_logs
from trainledger.clocks.exports import Export, match_repeated_rows, settle_exports
from trainledger.clocks.file_times import times_in
from trainledger.clocks.findings import ExportClock, Guess, JobClock
from trainledger.ledger.launches.scheduler_rows import rows_without_logs
from trainledger.notices import Notice
from trainledger.records import Reading
from trainledger.workspace.cache.bundles import Bundles, row_keys
from trainledger.workspace.cache.files import Files
from trainledger.workspace.cache.fingerprints import digest
from trainledger.workspace.cache.job_rows import RowFilter
from trainledger.workspace.cache.results import CachedFleet, Stages
from trainledger.workspace.cache.rounds import Round


class FleetClocks:
    """Puts the files that are no job's output on one clock, and gives their job rows."""

    def __init__(self, booking: Round, files: Files, bundles: Bundles) -> None:
        self._booking, self._files, self._bundles = booking, files, bundles
        gone, new = (
            {job for bundle in some for job in bundle.job_clocks}
            for some in (bundles.gone, bundles.new)
        )
        self._changed = gone ^ new
        self.of_exports = self._export_clocks()
        self.guesses = self._guess_clocks()
        self.unlogged = self._find_unlogged()
        """By job family, the blob of the rows that are like some launch's and that none claims."""

    def _jobs(self, closed: Iterable[Stages]) -> list[JobClock]:
        """Returns the clocks of the jobs in scope, and of those in these other shards."""
        every = (stages.launches.values() for stages in (self._booking.after, *closed))
        return [job for bundles in every for bundle in bundles for job in bundle.job_clocks]

    def _export_clocks(self) -> dict[str, ExportClock]:
        """An export depends on the logs of its jobs, and without a zone, on all of its time."""
        booking, files, before = self._booking, self._files, self._booking.scope.overall.clocks
        claimed = {key for job in self._changed for key in exports_of(job)}
        begun = reduce(or_, map(possible_start_days, self._changed), 0)
        zoned = {key: rows.days for key, rows in files.exports.items() if not rows.lacks_zone}
        keys, stale, during = {}, {}, 0
        for key, rows in files.exports.items():
            unsure = rows.days if rows.lacks_zone else 0
            near = unsure and days.widened(unsure)
            twins = [other for other, theirs in zoned.items() if theirs & near] if near else []
            keys[key] = files.digest([key, *twins])
            if keys[key] not in before or key in claimed or unsure & begun:
                stale[key] = twins
                during |= unsure
        settled = {}
        if stale:
            closed = booking.scope.read((("export", key) for key in stale), during)
            settled = self._settle(stale, self._jobs(closed))
        clocks = {key: settled.get(key) or before[keys[key]] for key in keys}
        booking.overall.clocks = {keys[key]: clock for key, clock in clocks.items()}
        return clocks

    def _guess_clocks(self) -> dict[str, Guess]:
        """A file that states no zone or year takes them from the jobs of its whole cluster."""
        scope, overall, files = self._booking.scope, self._booking.overall, self._files
        samples = [file.clock_samples for file in files.summaries.values() if file.clock_samples]
        usual = {key: clock.usual for key, clock in self.of_exports.items()}
        overall.guessed = digest(files.digest(file.source_id for file in samples), usual)
        clusters = {file.cluster for file in samples if file.zoneless and not file.is_output}
        is_stale = any(job.cluster in clusters for job in self._changed)
        if overall.guessed == scope.overall.guessed and not is_stale:
            overall.guesses = scope.overall.guesses
        elif clusters:
            overall.guesses = system_logs.guess_clocks(samples, usual, self._jobs(scope.read_all()))
        return overall.guesses

    def _settle(self, twins: dict[str, list[str]], jobs: list[JobClock]) -> dict[str, ExportClock]:
        """Settles these exports, each given with those that may repeat its rows and have a zone."""
        files = self._files
        whole = {each for key, others in twins.items() if others for each in (key, *others)}
        local = {key for key in twins.keys() - whole if files.exports[key].local_rows}
        found = files.job_rows.excerpts(pl.lit(True), whole)
        if local:
            rows = [c.row for job in jobs for c in job.claims if c.source_id in twins]
            wanted = RowFilter(
                jobs={job for job, *_ in rows if job},
                names={name for _, _, name, *_ in rows if name},
                days=reduce(or_, map(possible_start_days, jobs), 0),
            )
            found |= files.job_rows.excerpts(wanted.test(), local)
        exports = {
            key: Export(
                times_in(found.get(key) or Reading(files.summaries[key].source)), export.local_rows
            )
            for key, export in files.exports.items()
            if key in twins or key in whole
        }
        match_repeated_rows([export for key, export in exports.items() if key in whole])
        settle_exports([exports[key] for key in twins], jobs)
        return {key: exports[key].clocks() for key in twins}

    @cached_property
    def _shifts(self) -> dict[str, str]:
        clocks = self.of_exports.items()
        return {key: digest(clock.usual.zone_or_utc(), clock.others) for key, clock in clocks}

    @cached_property
    def version(self) -> str:
        """Changes whenever a job's row does."""
        return digest(self._files.digest(self.of_exports), self._shifts)

    def jobs(self, test: pl.Expr) -> pl.DataFrame:
        """Returns the jobs that pass the test, each once and in UTC."""
        return self._files.job_rows.settled(test, self.of_exports, self._files.clusters)

    def _find_unlogged(self) -> dict[str, str]:
        scope, overall, bundles = self._booking.scope, self._booking.overall, self._bundles
        overall.shifts, known = self._shifts, scope.overall.unlogged
        gone, new = (
            {row for bundle in some for row in bundle.used_rows}
            for some in (bundles.gone, bundles.new)
        )
        used, changed = (
            [row for own in bundles.summaries.values() for row in own.used_rows],
            gone ^ new,
        )
        if (names := self._names_of_changed_rows()) is None:
            scope.need_all()
            known, changed, names = {}, set(used), set()
        scope.need([*row_keys(changed), *(("name", name) for name in names)])
        stale = names | {row.name for row in changed if row.name}
        found = {name: own for name, own in known.items() if name not in stale}
        if used := [row for row in used if row.name in stale]:
            jobs = self.jobs(RowFilter(names=stale).test())
            for alike, rows in rows_without_logs(jobs, used).items():
                found.setdefault(rows[0].name or "", {})[repr(alike)] = self._booking.blobs.put(
                    rows
                )
        overall.unlogged = found
        return {alike: name for own in found.values() for alike, name in own.items()}

    def _names_of_changed_rows(self) -> set[str] | None:
        """Returns None for all. A row may replace one of its job that has another name."""
        changed, before = self._bundles.changed_rows, self._booking.scope.overall.shifts
        if changed is None or any(before.get(key, own) != own for key, own in self._shifts.items()):
            return None
        test = RowFilter(jobs=changed.jobs).test()
        rows = self._files.job_rows.select(test, "name") if changed.jobs else None
        return changed.names.union(() if rows is None else rows["name"].drop_nulls().unique())

    def notices(self) -> tuple[Notice, ...]:
        """Returns the notices about the clocks of exports and system logs."""
        every = {key: clock.notices for key, clock in self.of_exports.items()}
        for key, guess in self.guesses.items():
            every[key] = (*every.get(key, ()), *guess.notices)
        return tuple(found for key in sorted(every) for found in every[key])

    def fleet(self) -> CachedFleet:
        tables = defaultdict[str, dict[str, str]](dict)
        for key, file in self._files.summaries.items():
            for table, name in file.tables.items():
                tables[table][key] = name
        sources = dict.fromkeys(key for own in tables.values() for key in own)
        return CachedFleet(
            tables=dict(tables),
            clusters={key: self._files.clusters[key] for key in sources},
            clocks=self.of_exports,
            guesses={key: self.guesses[key] for key in sources if key in self.guesses},
        )


def exports_of(job: JobClock) -> set[str]:
    """Returns the ids of the exports whose clock a job's logs bear on, by its rows."""
    claimed = {claim.source_id for claim in job.claims}
    return claimed | {found.source_id or "" for found in job.notices}


def possible_start_days(job: JobClock) -> int:
    """Returns the days on which the row of a job may start, if it has no row by its id."""
    if job.claims or not job.extent:
        return 0
    return days.between(job.extent[0], job.extent[0], days.ANY_ZONE_S)
