"""What lies around the runs and may explain their incidents: system logs, tables and aliases."""

from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from dataclasses import replace

import polars as pl

from trainledger import diagnosis, hosts
from trainledger.clocks import days
from trainledger.diagnosis.causes.names import server_in_path
from trainledger.ledger.launches.launch import Writer
from trainledger.workspace.cache.batches import BookingBatch
from trainledger.workspace.cache.blobs import Blobs
from trainledger.workspace.cache.bundles import Bundles
from trainledger.workspace.cache.files import Files
from trainledger.workspace.cache.fingerprints import digest, summable_hash
from trainledger.workspace.cache.fleet_clocks import FleetClocks
from trainledger.workspace.cache.results import CachedFaults, FileSummary
from trainledger.workspace.cache.rounds import Round


class RunContext:
    """Depends on the runs only through their `writers` and `node_lists`, and on those that are
    out of scope through their servers.

    A file is **loose** if it has lines that are in no run's output, and so may be about any run.
    """

    def __init__(
        self,
        files: Files,
        bundles: Bundles,
        clocks: FleetClocks,
        writers: Set[Writer],
        node_lists: Set[str],
        other_servers: Collection[str],
    ) -> None:
        self._files, self._bundles, self._clocks = files, bundles, clocks
        self.writers, self.node_lists = writers, node_lists
        listed = (file.servers for file in files.summaries.values())
        self.servers = frozenset(other_servers).union(
            *map(hosts.canonical_names, node_lists), *listed
        )
        self.streams = defaultdict[str, set[str | None]](set)
        """The streams of each file that are in some run."""
        for source_id, stream in writers:
            self.streams[source_id].add(stream)
        self._loose = {
            key: self._meaning(file)
            for key, file in files.summaries.items()
            if self._is_loose(file)
        }
        guessed = [clocks.guesses[key] for key in files.with_aliases if key in clocks.guesses]
        self._names = digest(guessed, sorted(filter(hosts.is_address, self.servers)))
        """Changes whenever a name might stand for another server, though no alias has changed."""
        self._by_day, self._by_job = days.Sums(), defaultdict[str, int](int)
        for key, meaning in self._loose.items():
            for day, total in files.summaries[key].lines_by_day.items():
                self._by_day.add(1 << day, (meaning + 1) * (total + 1))
            for name, total in files.summaries[key].lines_by_job.items():
                for job in files.with_jobs_of_pods([name]):
                    self._by_job[job] += (meaning + 1) * (total + 1)
        self._with_faults = [
            key for key, file in files.summaries.items() if self._shows_faults(file)
        ]

    def is_shared(self, source_id: str) -> bool:
        """Returns whether a file may bear on runs or tables outside its own bundle."""
        file = self._files.summaries[source_id]
        of_fleet = file.clock_samples or file.tables or file.aliases or self._shows_faults(file)
        return bool(of_fleet or source_id in self._loose or not file.is_reusable)

    def need_changed_runs(self, booking: Round) -> None:
        """Brings into scope the runs for which `around` is not what it was."""
        before, overall = booking.scope.overall, booking.overall
        overall.lines_by_day = dict(sorted(self._by_day.by_day.items()))
        overall.other_lines = digest(sorted(self._by_job.items()), self._names)
        if overall.other_lines != before.other_lines:
            booking.scope.need_all()
        changed = {day for day, _ in overall.lines_by_day.items() ^ before.lines_by_day.items()}
        booking.scope.need(days=sum(1 << day for day in changed))

    def _is_loose(self, file: FileSummary) -> bool:
        if "faults" in file.rows or "collectives" in file.rows:
            return True
        owned = self.streams.get(file.source.id, ())
        return None not in owned and any(
            not owned or (stream and stream not in owned) for stream in file.streams
        )

    def _shows_faults(self, file: FileSummary) -> bool:
        rows, source = file.rows, file.source
        if "faults" in rows or "servers" in rows:
            return True
        return "signals" in rows and (source.id in self._loose or source.format == "system-log")

    def _meaning(self, file: FileSummary) -> int:
        """Returns a hash of all that decides what a file's lines are about."""
        source = file.source
        is_system = source.format == "system-log"
        return summable_hash(
            self._files.identity(source.id),
            is_system and server_in_path(source.location or source.path, self.servers),
            sorted(self.streams.get(source.id, ()), key=str),
            file.is_job_output and self._bundles.of_file[source.id],
        )

    def around(self, during: int, job_ids: Collection[str]) -> tuple[object, ...]:
        """Returns values that change with any line that may explain runs of these days and jobs."""
        of_jobs = sum(self._by_job.get(job, 0) for job in job_ids) if self._by_job else 0
        aliases = self._files.aliases.during(during) if during else self._files.aliases.whole
        return self._by_day.over(during), of_jobs, self._names, aliases

    def loose_files(self, during: int, job_ids: Set[str]) -> list[str]:
        """Returns the ids of the loose files with lines of these days or jobs."""
        return [
            key
            for key in self._loose
            for file in [self._files.summaries[key]]
            if any(during >> day & 1 for day in file.lines_by_day)
            or not job_ids.isdisjoint(self._files.with_jobs_of_pods(file.lines_by_job))
        ]

    def batch(
        self, bundles: Sequence[str], loose: Sequence[str]
    ) -> tuple[BookingBatch, list[Writer]]:
        """Returns the batch of these bundles and files, and the logs of other runs that are in it.

        A loose file that is a job's output needs the rest of its bundle for its clock.
        """
        summaries, of_file = self._files.summaries, self._bundles.of_file
        strays = [of_file[key] for key in loose if summaries[key].is_job_output]
        batch = self._bundles.batch(dict.fromkeys([*bundles, *strays]), loose, self._clocks.guesses)
        ours = set(bundles)
        foreign = (s.id for s in (*batch.members, *batch.beside) if of_file.get(s.id) not in ours)
        return batch, [(key, stream) for key in foreign for stream in self.streams.get(key, ())]

    def faults(self, blobs: Blobs, before: CachedFaults | None) -> CachedFaults:
        """Returns the faults that system logs, tables and job rows show."""
        files, clocks = self._files, self._clocks
        inputs = {
            key: (files.keys[key], clocks.guesses.get(key), self._meaning(files.summaries[key]))
            for key in self._with_faults
        }
        failing = any(export.names_failed_nodes for export in files.exports.values())
        key = digest(inputs, self._names, files.aliases.whole, failing and clocks.version)
        if before and before.key == key:
            return before
        batch, writers = self.batch([], self._with_faults)
        logs = batch.settle(blobs)
        failed = clocks.jobs(pl.col("failed_node").is_not_null()) if failing else logs.jobs.clear()
        found = diagnosis.recorded(replace(logs, jobs=failed), self.servers, writers)
        return CachedFaults(
            key=key,
            racks=tuple((cluster, node, rack) for (cluster, node), rack in found.racks.items()),
            tabled=blobs.put_frame(found.tabled),
            bursts=blobs.put_frame(found.bursts),
        )
