"""Compares the workspace with a trial of it after a pruning, to find what would be wrong."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from trainledger.books import Analysis, Run
from trainledger.diagnosis.triage.quarantine import quarantined
from trainledger.workspace.cache.booking import Booker
from trainledger.workspace.pruning.choosing import ReasonToKeep


@dataclass(frozen=True)
class Harm:
    """Something that stays, and would change."""

    reason: ReasonToKeep
    likely: Collection[str]
    """The ids of the files whose loss most likely causes it."""
    time: float | None
    """Else they are files of about this time."""


def changed_clocks(before: Booker, after: Booker) -> Iterator[Harm]:
    """Yields the exports and system logs that would lose the zone or year that logs gave them."""
    was, now, files = _clocks(before), _clocks(after), before.files
    for key in (key for key in now if now[key] != was.get(key)):
        claiming = [
            job.source_id
            for bundle in before.bundles.summaries.values()
            for job in bundle.job_clocks
            if any(claim.source_id == key for claim in job.claims)
        ]
        export, samples = files.exports.get(key), files.summaries[key].clock_samples
        time = export.latest if export else samples and samples.extent and samples.extent[1]
        yield Harm(ReasonToKeep("clock", files.stored[key].path), claiming, time or None)


def _clocks(booker: Booker) -> dict[str, object]:
    guesses, exports = booker.clocks.guesses, booker.clocks.of_exports
    found: dict[str, object] = {key: (g.clock.zone_or_utc(), g.years) for key, g in guesses.items()}
    return found | {key: (c.usual.zone_or_utc(), c.others) for key, c in exports.items()}


def changed_runs(
    before: Analysis, after: Analysis, booker: Booker, leaving: Collection[str]
) -> Iterator[Harm]:
    """Yields the runs that stay, and whose figures, verdicts or evidence would change."""
    same = {id(run.whole) for run in after.runs}  # These were not booked again.
    rebooked = {id(run.whole) for run in before.runs}
    results = [_result(run) for run in after.runs if id(run.whole) not in rebooked]
    bundles = booker.bundles
    for run in before.runs:
        stays = run.from_logs and run.id not in leaving
        if stays and id(run.whole) not in same and _result(run) not in results:
            cited = [line.source_id for incident in run.incidents for line in incident.evidence]
            own = {bundles.of_file[key] for key in run.outline.logs}
            beside = [key for bundle in own for key in bundles.members[bundle]]
            reason = ReasonToKeep("evidence", run.name)
            yield Harm(reason, [*cited, *beside], run.start if run.dated else None)


def _result(run: Run) -> tuple[object, ...]:
    """An id may pass from a pruned run to its namesake, and the old one still leads there."""
    verdicts = [
        (replace(summary, id=""), [(line.source_id, line.line) for line in incident.evidence])
        for summary, incident in zip(run.verdicts.incidents, run.incidents, strict=True)
    ]
    figures = run.start, run.end, run.dated, run.whole, run.trust.level, run.cluster
    return run.outline.logs, figures, verdicts


def changed_servers(before: Analysis, after: Analysis) -> Iterator[Harm]:
    """Yields the servers that would leave quarantine, as one that repeats only point at does."""
    held = {(server.cluster, server.node) for server in quarantined(after)}
    for server in quarantined(before):
        if (server.cluster, server.node) not in held:
            likely = [server.evidence.source_id] if server.evidence else []
            place = before.place(server.incident_id) if server.incident_id else None
            likely += place[0].outline.logs if place else ()
            yield Harm(ReasonToKeep("server", server.node), likely, server.time)
