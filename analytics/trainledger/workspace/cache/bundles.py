"""The second stage of a booking: groups files into bundles, and finds each one's launches."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import or_

import polars as pl

from trainledger.clocks import days
from trainledger.clocks.findings import Guess
from trainledger.ledger.bundling import FileSketch, StepRange, may_belong_together
from trainledger.ledger.launches.scheduler_rows import RowKey
from trainledger.ledger.logs import Surroundings
from trainledger.workspace.cache import batches
from trainledger.workspace.cache.batches import BookingBatch
from trainledger.workspace.cache.export_changes import changed_rows
from trainledger.workspace.cache.files import Files
from trainledger.workspace.cache.fingerprints import digest, summable_hash
from trainledger.workspace.cache.job_rows import JOB_WIDTH, RowFilter, job_of
from trainledger.workspace.cache.results import BundleSummary, NeededRows
from trainledger.workspace.cache.rounds import DisjointSets, Round

Bundle = tuple[str, ...]
"""The ids of its files."""


@dataclass(eq=False, slots=True)
class _Candidate:
    """A bundle that may yet be joined to others by the days and steps of its files."""

    members: list[str]
    days: int = 0
    unnumbered_days: int = 0
    """The days of those files that no job number keeps apart from others."""


class Bundles:
    """The bundles that hold a job's output, by a key of all that their launches depend on."""

    def __init__(self, booking: Round, files: Files) -> None:
        self._booking, self._files = booking, files
        self._sketches = {key: file.sketch for key, file in files.summaries.items() if file.sketch}
        self._needed: dict[Bundle, NeededRows] = {}
        self.members: dict[str, Bundle] = {}
        self.summaries: dict[str, BundleSummary] = {}
        self.needs: dict[str, str] = {}
        """By bundle, the key of its `NeededRows`."""
        self._own: dict[Bundle, str] = {}
        before, after = booking.before, booking.after
        booking.overall.aliases = digest(files.aliases.whole)
        self.changed_rows = changed = changed_rows(booking, files)
        if changed is None or booking.overall.aliases != booking.scope.overall.aliases:
            booking.scope.need_all()
        else:
            booking.scope.need((("mark", job) for job in changed.jobs), days=changed.days)
        self.keys = {
            key: f"{files.keys[key]}{files.aliases.of_files([key]) or ''}" for key in self._sketches
        }
        """By source id, for the files that can be in a bundle."""
        groups = self._group_files()
        self._find_launches(bundles := groups.sets())
        while shared := self._bundles_sharing_rows():
            for keys in shared:
                groups.join(self.members[key][0] for key in keys)
            self._find_launches(bundles := groups.sets())
        self.of_file = {file: key for key, bundle in self.members.items() for file in bundle}
        self.needs = {key: self._own[bundle] for key, bundle in self.members.items()}
        after.launches = self.summaries
        after.bundles = {
            self.keys[bundle[0]]: tuple(map(self.keys.__getitem__, bundle)) for bundle in bundles
        }
        self.gone = [found for key, found in before.launches.items() if key not in after.launches]
        self.new = [found for key, found in after.launches.items() if key not in before.launches]

    def marks(self, source_id: str) -> set[str]:
        """Returns the marks and jobs of a file. Files that share one are in one bundle."""
        return self._job_ids([source_id]).union(self._sketches[source_id].marks)

    def _group_files(self) -> DisjointSets[str]:
        """A bundle that has lost no file stays together, so only the other files are compared."""
        groups, fresh = DisjointSets(self._sketches), {self.keys[k]: k for k in self._sketches}
        for keys in self._booking.before.bundles.values():
            if all(map(fresh.__contains__, keys)):
                groups.join(map(fresh.pop, keys))
        self._need_neighbours(list(fresh.values()))
        if new := set(fresh.values()):
            self._join_by_marks(groups, new)
            self._join_by_days_and_steps(groups, new)
        return groups

    def _need_neighbours(self, fresh: Sequence[str]) -> None:
        """A file may join others, and its coming or going may free a row for a launch."""
        before, after = self._booking.before.files, self._booking.after.files
        sketches = [self._sketches[key] for key in fresh]
        gone = [file.sketch for key, file in before.items() if file.sketch and key not in after]
        self._booking.scope.need(
            (("mark", mark) for key in fresh for mark in self.marks(key)),
            days=reduce(or_, (sketch.days for sketch in sketches if not sketch.numbered), 0),
            open_days=reduce(or_, (sketch.days for sketch in (*sketches, *gone)), 0),
        )

    def _join_by_marks(self, groups: DisjointSets[str], fresh: set[str]) -> None:
        holders: dict[str, list[str]] = {mark: [] for key in fresh for mark in self.marks(key)}
        wanted = holders.keys()
        for key in self._sketches:
            for mark in wanted & self.marks(key):
                holders[mark].append(key)
        for source_ids in holders.values():
            groups.join(source_ids)

    def _join_by_days_and_steps(self, groups: DisjointSets[str], fresh: set[str]) -> None:
        sketches, summaries = self._sketches, self._files.summaries

        @cache
        def step_ranges(source_id: str) -> list[StepRange]:
            name = summaries[source_id].step_ranges
            return self._booking.blobs.get(name, list[StepRange]) if name else []

        def may_join(first: str, second: str) -> bool:
            return (first in fresh or second in fresh) and may_belong_together(
                sketches[first], sketches[second], lambda: (step_ranges(first), step_ranges(second))
            )

        if all(sketch.numbered for sketch in sketches.values()):
            return
        placed, unnumbered = dict[_Candidate, None](), dict[_Candidate, None]()
        for members in sorted(groups.sets(), key=lambda group: not fresh.isdisjoint(group)):
            own = _Candidate([key for key in members if sketches[key].days])
            for key in own.members:
                own.days |= sketches[key].days
                own.unnumbered_days |= 0 if sketches[key].numbered else sketches[key].days
            others = placed if own.unnumbered_days else unnumbered
            met = [
                other
                for other in (() if fresh.isdisjoint(own.members) else others)
                if own.unnumbered_days & other.days or own.days & other.unnumbered_days
                if any(may_join(first, second) for first in own.members for second in other.members)
            ]
            for other in met:
                groups.join((own.members[0], other.members[0]))
                own.members += other.members
                own.days |= other.days
                own.unnumbered_days |= other.unnumbered_days
                del placed[other]
                unnumbered.pop(other, None)
            placed[own] = None
            if own.unnumbered_days:
                unnumbered[own] = None

    def _logged_on(self, during: int) -> Iterator[tuple[str, FileSketch]]:
        """Yields the files of these days whose jobs have logs, also those out of scope."""
        for stages in (
            (self._booking.after, *self._booking.scope.read(days=during)) if during else ()
        ):
            for file in stages.files.values():
                if file.sketch and file.sketch.logged and file.sketch.days & during:
                    yield file.source.id, file.sketch

    def _find_launches(self, every: Sequence[Bundle]) -> None:
        files, booking = self._files, self._booking
        outputs = {key for key, file in files.summaries.items() if file.is_job_output}
        own = {bundle: files.digest(bundle) for bundle in every if not outputs.isdisjoint(bundle)}
        self._own = own
        self._find_needed_rows(own)
        logged_jobs = days.Sums()  # No other launch may take their rows by time.
        for _, sketch in self._logged_on(reduce(or_, (r.days for r in self._needed.values()), 0)):
            logged_jobs.add(sketch.days, summable_hash(sketch.logged))
        self.members = {}
        for bundle, rows in self._needed.items():
            logged = rows.days and logged_jobs.over(rows.days)
            aliases = files.aliases.of_files(bundle), files.aliases.during(rows.days)
            self.members[digest(own[bundle], aliases, rows.digest, logged)] = bundle
        known = booking.spare.launches | booking.before.launches
        stale = [key for key in self.members if key not in known]
        found = booking.map_batches(
            "Finding launches",
            batches.find_launches,
            BundleSummary,
            stale,
            lambda key: files.cost_in_rows(self.members[key]),
            lambda keys: (self.batch(keys), [self.members[key] for key in keys]),
        )
        known |= zip(stale, found, strict=True)
        self.summaries = {key: known[key] for key in self.members}
        new = {key: known[key] for key in self.members if key not in booking.before.launches}
        booking.spare.launches |= new
        used = {row for found in booking.before.launches.values() for row in found.used_rows}
        taken = (row for found in new.values() for row in found.used_rows if row not in used)
        booking.scope.need(row_keys(taken))

    def _bundles_sharing_rows(self) -> list[list[str]]:
        """A row sets the launch of its first attempt and the end of its last, in any file."""
        first: dict[object, str] = {}
        return [
            [holder, key]
            for key, summary in self.summaries.items()
            for row in summary.used_rows
            if (holder := first.setdefault(row, key)) is not key
        ]

    def _job_ids(self, source_ids: Iterable[str]) -> set[str]:
        names = [name for key in source_ids for name in self._sketches[key].jobs]
        return set(map(job_of, self._files.with_jobs_of_pods(names)))

    def _find_needed_rows(self, keys: Mapping[Bundle, str]) -> None:
        """A launch takes the rows of its job, and without any, may take one of its time."""
        booking, after, files = self._booking, self._booking.after, self._files
        old, new = booking.scope.overall, booking.overall
        is_current = (old.export_files, old.aliases) == (new.export_files, new.aliases)
        known = (booking.before.needed_rows if is_current else {}) | after.needed_rows
        jobs = {bundle: self._job_ids(bundle) for bundle, key in keys.items() if key not in known}
        wanted = RowFilter(jobs=set().union(*jobs.values()))
        by_job = self._row_sums("job", wanted)
        for number, totals in self._row_sums("number", wanted).items():
            if number is not None:
                by_job.setdefault(number, []).extend(totals)
        starts = {
            bundle: _unlisted_start_days([self._sketches[key] for key in bundle], by_job)
            for bundle in jobs
        }
        by_day = self._row_sums("day", RowFilter(days=reduce(or_, starts.values(), 0)))
        for bundle, ids in jobs.items():
            timed = [day for day in days.numbers(starts[bundle]) if day in by_day]
            sums = defaultdict[str, int](int)
            for found in (*(by_job.get(job, ()) for job in ids), *(by_day[day] for day in timed)):
                for source_id, total in found:
                    sums[source_id] += total
            exports = sorted(sums, key=lambda key: (files.exports[key].latest or 0.0, key))
            known[keys[bundle]] = NeededRows(
                digest=digest([(files.identity(key), sums[key]) for key in exports]),
                exports=tuple(exports),
                days=sum(1 << day for day in timed),
            )
        after.needed_rows = {key: known[key] for key in keys.values()}
        self._needed = {bundle: known[key] for bundle, key in keys.items()}

    def _row_sums(self, column: str, wanted: RowFilter) -> dict[object, list[tuple[str, int]]]:
        """Returns, for each value of the column, each export's sum of the hashes of those rows."""
        jobs, likely = sorted(job.rjust(JOB_WIDTH) for job in wanted.jobs), []
        for key, export in self._files.exports.items():
            first, last = (job or "" for job in export.jobs)
            if export.days & wanted.days or bisect_left(jobs, first) < bisect_right(jobs, last):
                likely.append(key)
        rows = self._files.job_rows.select(wanted.test(), column, "source_id", "hash", of=likely)
        sums = defaultdict(list)
        if rows is not None:
            for value, *pair in rows.group_by(column, "source_id").agg(pl.sum("hash")).iter_rows():
                sums[value].append((pair[0], pair[1]))
        return dict(sums)

    def batch(
        self,
        keys: Iterable[str],
        beside: Iterable[str] = (),
        guesses: Mapping[str, Guess] | None = None,
    ) -> BookingBatch:
        """Returns these bundles with the job rows they need, the aliases and the files `beside`."""
        files, bundles = self._files, [self.members[key] for key in keys]
        members = dict.fromkeys(source_id for bundle in bundles for source_id in bundle)
        others = [
            key for key in dict.fromkeys((*beside, *files.with_aliases)) if key not in members
        ]
        needed = [self._needed[bundle] for bundle in bundles]
        exports = {key: files.summaries[key] for rows in needed for key in rows.exports}
        timed = reduce(or_, (rows.days for rows in needed), 0)
        logged_elsewhere = (
            job
            for key, sketch in self._logged_on(timed)
            if key not in members
            for job in sketch.logged
        )
        every = (*members, *others, *exports)
        return BookingBatch(
            members=[files.stored[key] for key in members],
            beside=[files.stored[key] for key in others],
            exports={file.source: file.tables["jobs"] for file in exports.values()},
            rows=RowFilter(jobs=self._job_ids(members), days=timed),
            around=Surroundings(
                clusters={key: files.clusters[key] for key in every},
                guesses=None if guesses is None else {k: guesses[k] for k in every if k in guesses},
                other_jobs=files.with_jobs_of_pods(logged_elsewhere),
            ),
        )


def row_keys(rows: Iterable[RowKey]) -> Iterator[Hashable]:
    """Yields the keys of the shards that may have taken these rows, or others of their names."""
    return (("name", row.name) if row.name else ("row", *row) for row in rows)


def _unlisted_start_days(sketches: Sequence[FileSketch], listed: Mapping[object, object]) -> int:
    """Returns the days on which those pieces of the files began whose job no export lists."""
    starts = (start for sketch in sketches for start in sketch.starts)
    return reduce(or_, (begun for job, begun in starts if job not in listed), 0)
