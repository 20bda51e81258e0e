"""The result of each stage of a booking, as the index stores it.

`CachedBooks` and its `ShardBooks` are all that a reader needs. `Overall` and `Stages` are what the
next booking can reuse. A "key" is a hash of a result's inputs, and a "blob" is the name of a file
in `Blobs`. A set of days is an integer, as in `clocks.days`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, make_dataclass
from typing import Any, NamedTuple

from trainledger.books import DETAILS, FRAMES, Correction, Offer, Outline, Run, Totals, Verdicts
from trainledger.clocks.findings import ClockSamples, ExportClock, Guess, JobClock
from trainledger.ledger.bundling import FileSketch
from trainledger.ledger.launches.launch import Writer
from trainledger.ledger.launches.order import SortKey
from trainledger.ledger.launches.scheduler_rows import RowKey
from trainledger.notices import Notice
from trainledger.records import Source


def _part_of_run(name: str, wanted: Callable[[str], bool]) -> type:
    """Makes a class of some fields of `Run`. With their defaults, a later release can read it."""
    chosen = [(f.name, f.type, field(default=f.default)) for f in fields(Run) if wanted(f.name)]
    return make_dataclass(name, chosen, kw_only=True)


RunFields: Any = _part_of_run("RunFields", lambda name: name not in (*DETAILS, *FRAMES))
RunDetails: Any = _part_of_run("RunDetails", DETAILS.__contains__)


@dataclass(frozen=True, kw_only=True, slots=True)
class ExportSummary:
    """What a booking needs to know of a file's job rows without loading them."""

    days: int
    """The days on which its jobs start."""
    jobs: tuple[str | None, str | None]
    """Its lowest and highest job id, padded to `JOB_WIDTH`."""
    latest: float | None
    local_rows: int
    lacks_zone: bool
    names_clusters: bool
    names_failed_nodes: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class AliasSums:
    """Sums of the hashes of a file's aliases."""

    by_name: dict[str, int]
    by_day: dict[int, int]
    open_since: dict[int, int]
    """Of those that have no end, by the day since 1970 on which they began."""


@dataclass(frozen=True, kw_only=True, slots=True)
class FileSummary:
    """What a booking needs to know of a stored file without loading it."""

    source: Source
    is_reusable: bool
    """False if the file is damaged or its reader crashed, so that the next booking tries again."""
    rows: dict[str, int]
    """The height of each table that has any rows."""
    tables: dict[str, str]
    """The blobs of its jobs, servers and telemetry, with their times as written."""
    sketch: FileSketch | None
    step_ranges: str | None
    clock_samples: ClockSamples | None
    export: ExportSummary | None
    lines_by_day: dict[int, int]
    lines_by_job: dict[str, int]
    """Sums of the hashes of its lines that may explain an incident of another file's run."""
    streams: tuple[str | None, ...]
    """The streams of the signals among those lines."""
    pods: tuple[tuple[str, str], ...]
    """Each pod that it names, with that pod's job."""
    servers: tuple[str, ...]
    """The servers in its inventory."""
    aliases: AliasSums | None
    hosts: tuple[str, ...]
    """The hosts that a job's output names."""

    @property
    def is_job_output(self) -> bool:
        return "steps" in self.rows or "events" in self.rows


@dataclass(frozen=True, kw_only=True, slots=True)
class NeededRows:
    """The job rows that a bundle's launches may take from the exports."""

    digest: str
    exports: tuple[str, ...]
    days: int
    """The days on which a row may be joined to one of its launches by time."""


@dataclass(frozen=True, kw_only=True, slots=True)
class BundleSummary:
    """One bundle's clocks, and the blob of its launches."""

    launches: str
    job_clocks: tuple[JobClock, ...]
    notices: tuple[Notice, ...]
    used_rows: tuple[RowKey, ...]
    only_loading: tuple[str, ...]
    """The ids of its files whose launches load weights and do not train."""


@dataclass(frozen=True, kw_only=True, slots=True)
class RunInputs:
    """What the booking of a planned run depends on."""

    digest: str
    sort_key: tuple[bool, SortKey]
    bundles: tuple[str, ...]
    writers: tuple[Writer, ...]
    anchors: tuple[str, ...]
    job_ids: tuple[str, ...]
    node_lists: tuple[str, ...]
    job_families: tuple[str, ...]
    days: int


@dataclass(frozen=True, kw_only=True, slots=True)
class CachedPlan:
    """The runs of some bundles that are linked together, with the blob of their `PlannedRun`."""

    planned: str
    runs: tuple[RunInputs, ...]
    offers: dict[str, Offer]
    refused: dict[str, Notice]


@dataclass(frozen=True, kw_only=True, slots=True)
class CachedRun:
    """A booked run, with the blobs of its details and frames."""

    fields: RunFields
    outline: Outline
    verdicts: Verdicts
    whole: Totals
    details: str
    frames: dict[str, str]


@dataclass(frozen=True, kw_only=True, slots=True)
class RunGroup:
    """Runs that are booked together because they share a bundle or a chain of jobs. Mostly one."""

    runs: tuple[CachedRun, ...]
    heirs: dict[str, str]
    refused: dict[str, Notice]


@dataclass(frozen=True, kw_only=True)
class CachedFaults:
    """`diagnosis.Recorded`, with blobs for its frames."""

    key: str
    racks: tuple[tuple[str | None, str, str | None], ...]
    tabled: str
    bursts: str


@dataclass(frozen=True, kw_only=True)
class CachedFleet:
    """The jobs, servers and telemetry of each source, and how to put them on one clock."""

    tables: dict[str, dict[str, str]]
    """The blobs, by table and source id."""
    clusters: dict[str, str | None]
    clocks: dict[str, ExportClock]
    guesses: dict[str, Guess]


class ShownRun(NamedTuple):
    """A run of the analysis. These sort as the runs of the logs, and then the chains of jobs."""

    chain: int
    """The place of its chain among the corrections; -1 for a run of the logs."""
    sort_key: tuple[bool, SortKey] | None
    group: str
    at: int
    """Its place in that group."""


@dataclass(frozen=True, kw_only=True)
class ShardBooks:
    """What a reader needs of one shard."""

    sources: tuple[Source, ...]
    groups: dict[str, RunGroup]
    """Those that are not shown are kept for the next booking, such as one without its pauses."""
    shown: tuple[ShownRun, ...]
    offers: dict[str, Offer]
    clock_notices: tuple[Notice, ...]
    with_events: tuple[str, ...]
    """The ids of the files that have events."""
    only_loading: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False, slots=True)
class Shard:
    """The blobs of one shard, and what tells a booking whether to open it."""

    books: str
    stages: str
    keys: str
    listed: str
    """The source ids of its files, between spaces: each booking writes those of all shards."""
    signature: str
    """Of those files, as they were stored."""
    days: int
    """Those that any of its files or runs touches."""
    open_days: int
    """Those on which a log with a job number of its own could still join it, or take its row."""
    is_shared: bool
    is_full: bool

    @property
    def files(self) -> list[str]:
        return self.listed.split()


@dataclass(frozen=True, kw_only=True)
class CachedBooks:
    """Everything that is needed to serve a workspace's analysis."""

    version: str
    files_version: str
    shards: tuple[Shard, ...]
    refused: dict[str, Notice]
    bound: dict[str, Correction]
    clock_notices: tuple[Notice, ...]
    """Those of exports and system logs."""
    fleet: CachedFleet
    faults: CachedFaults
    damage: tuple[str, ...]
    lost: tuple[str, ...]
    """Why files are missing from the figures."""
    is_reusable: bool
    """False if any file's summary is not."""


@dataclass(kw_only=True)
class Stages:
    """The results of the stages before the last, by key, for one shard or several."""

    files: dict[str, FileSummary] = field(default_factory=dict)
    bundles: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The keys of each bundle's files, with their aliases, by the first of them."""
    needed_rows: dict[str, NeededRows] = field(default_factory=dict)
    launches: dict[str, BundleSummary] = field(default_factory=dict)
    parts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The keys of the bundles that are linked together."""
    plans: dict[str, CachedPlan] = field(default_factory=dict)
    units: tuple[str, ...] = ()
    """One shard's units, each as a hash of its results."""
    servers: tuple[str, ...] = ()
    """Those of one shard's runs."""

    def update(self, other: "Stages") -> None:
        for name in ("files", "bundles", "needed_rows", "launches", "parts", "plans"):
            getattr(self, name).update(getattr(other, name))


class KnownExport(NamedTuple):
    """An export as a booking found it."""

    identity: str
    rows: str
    """Their blob."""
    latest: float | None


@dataclass(kw_only=True)
class Overall:
    """The results that are of the whole workspace, and so in no shard."""

    code: str = ""
    clusters: dict[str, dict[str, str | None]] = field(default_factory=dict)
    export_files: dict[str, KnownExport] = field(default_factory=dict)
    aliases: str = ""
    """The exports by source id, and the aliases' digest, for which `Stages.needed_rows` hold."""
    clocks: dict[str, ExportClock] = field(default_factory=dict)
    guessed: str = ""
    """The digest of the files for which `guesses` hold."""
    guesses: dict[str, Guess] = field(default_factory=dict)
    shifts: dict[str, str] = field(default_factory=dict)
    """By source id, the digest of each export's clocks for which `unlogged` holds."""
    unlogged: dict[str, dict[str, str]] = field(default_factory=dict)
    """By job name and then job family, the blobs of the rows that no launch claims."""
    servers: dict[str, int] = field(default_factory=dict)
    """For each server of any run, how many shards have it."""
    lines_by_day: dict[int, int] = field(default_factory=dict)
    """Sums of the hashes of the lines that may explain any run's incident."""
    other_lines: str = ""
    """The digest of all else that may."""
