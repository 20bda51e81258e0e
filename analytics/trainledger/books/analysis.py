"""Defines the analysis of a set of files, and looks up its runs and incidents by id."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import polars as pl

from trainledger.books.incidents import Correction, Incident, Repair
from trainledger.books.pruned import Pruning, find_pruned
from trainledger.books.runs import (
    Place,
    Run,
    find_attempt,
)
from trainledger.deferred import Later, deferring
from trainledger.errors import InputError, NotFound
from trainledger.fates import fate_of
from trainledger.notices import Notice
from trainledger.records import Source

_GONE = "Its log may have been deleted, or is no longer taken for a training job's."
FLEET = ("jobs", "faults", "outages", "servers", "telemetry")


class DeferredTable(Later[pl.DataFrame]):
    """A frame that is loaded when it is first read, and can be queried without that."""

    __slots__ = ("scan",)

    def __init__(self, scan: Callable[[], pl.LazyFrame]) -> None:
        super().__init__(lambda: scan().collect())
        self.scan = scan


class Sources(Later[tuple[Source, ...]]):
    """Files that are listed when they are first read. Analyses of the same files share one."""

    __slots__ = ("by_id",)

    def __init__(self, listed: Callable[[], tuple[Source, ...]]) -> None:
        super().__init__(listed := Later(listed))
        self.by_id = Later(lambda: {source.id: source for source in listed()})


@deferring(*FLEET, "sources", "notices")
@dataclass(frozen=True, kw_only=True, eq=False)
class Analysis:
    """The runs, jobs, faults and servers that a set of files shows."""

    sources: tuple[Source, ...]
    runs: tuple[Run, ...]
    """In order of start."""
    jobs: pl.DataFrame
    """The `jobs` records, each once and in UTC, with `source_id` and `seen_until` (the job's end,
    or the export's last time while it runs)."""
    faults: pl.DataFrame
    """`FAULTS`: each fault once, however many files show it."""
    servers: pl.DataFrame
    """The `servers` records under canonical names, with `cluster` and `source_id`."""
    telemetry: pl.DataFrame
    """The `telemetry` records, likewise."""
    outages: pl.DataFrame
    """The `outages` records, likewise. They may overlap; `models.downtime` merges them."""
    unmatched: tuple[Correction, ...] = ()
    """Corrections whose attempt is no longer in the logs."""
    refused: Mapping[str, Notice] = field(default_factory=dict)
    """By id, why a correction whose attempt is there cannot be applied."""
    notices: tuple[Notice, ...] = ()
    """Those of every file and every run, and any about the whole."""
    former: Mapping[str, str] = field(default_factory=dict)
    """The key of the lines that each id from an earlier reading stood for."""
    repairs: tuple[Repair, ...] = ()
    """The servers that people have marked repaired, oldest mark first."""
    pruned: tuple[Pruning, ...] = ()
    """What stays of the logs that were pruned, oldest first. `faults` includes theirs."""

    @cached_property
    def has_jobs(self) -> bool:
        """Whether there is any scheduler row. A workspace knows this without loading them."""
        return self.count("jobs") > 0

    @cached_property
    def sources_by_id(self) -> Mapping[str, Source]:
        held = vars(self)["sources"]
        return (held if isinstance(held, Sources) else Sources(lambda: self.sources)).by_id()

    def scan(self, name: str) -> pl.LazyFrame:
        """Returns one of its `FLEET` frames to query. A workspace loads only what a query needs,
        whereas it keeps in memory a frame that was read whole."""
        held = vars(self)[name]
        return held.scan() if isinstance(held, DeferredTable) else getattr(self, name).lazy()

    def count(self, name: str) -> int:
        """Returns the height of one of its `FLEET` frames."""
        return int(self.scan(name).select(pl.len()).collect().item())

    def where(self, tests: Mapping[str, pl.Expr]) -> dict[str, DeferredTable]:
        """Returns by name, the rows of its `FLEET` frames that pass a test."""

        def rows(name: str) -> pl.LazyFrame:
            return self.scan(name).filter(tests[name])

        return {name: DeferredTable(partial(rows, name)) for name in tests}

    def run(self, key: str | None = None) -> Run:
        """Returns the run with this id (also one it had before) or name; the latest if `key` is
        None."""
        if key and (pruned := self.why_pruned(key)):
            raise NotFound(pruned)
        if not self.runs and key not in self.former:
            raise InputError("There is no run. Import a trainer's log first.")
        if key is None:
            return max(self.runs, key=lambda run: run.end or 0.0)
        if same := next((run for run in self.runs if run.id == key), None):
            return same
        if place := self.place(key):
            return place[0]
        named = [run for run in self.runs if run.name == key]
        if len(named) == 1:
            return named[0]
        if named:
            ids = ", ".join(run.id for run in named)
            raise InputError(f"Several runs are called {key!r}. Give one of their ids: {ids}.")
        gone = f" {self._why_gone(key)}" if key.startswith("r-") else ""
        raise NotFound(
            f"No run has the id or name {key!r}.{gone}",
            remedy="`trainledger runs` lists them.",
            on_page="The Runs page lists them.",
        )

    def incident(self, key: str) -> tuple[Run, Incident]:
        """Returns the incident with this id (also one it had before), and its run."""
        if pruned := self.why_pruned(key):
            raise NotFound(pruned)
        if not (place := self.place(key)):
            raise InputError(f"No incident has the id {key!r}. {self._why_gone(key)}")
        run, index = place
        if found := [incident for incident in run.incidents if incident.attempt == index]:
            return run, found[0]
        raise InputError(
            f"The incident {key!r} was the end of attempt {index + 1} of {run.name} ({run.id}), "
            "which no longer counts as an interruption."
        )

    def place(self, key: str) -> Place | None:
        """Returns the attempt that a run's or an incident's id, present or former, stands for."""
        anchor = key.removeprefix("r-").removeprefix("i-")
        if key not in self.former:
            return find_attempt(self.runs, anchor)
        holders = (run for run in self.runs if anchor in run.outline.anchors)
        present = ((run, i.attempt) for run in holders for i in run.incidents if i.id == key)
        return next(present, None) or find_attempt(self.runs, self.former[key])

    def why_pruned(self, key: str) -> str | None:
        """Says that the run with this id, name, incident or correction was pruned, unless it was
        not or is back."""
        if (found := find_pruned(self.pruned, key)) is None:
            return None
        pruning, gone = found
        anchors = set(gone.anchors)
        if any(run.name == key or not anchors.isdisjoint(run.outline.anchors) for run in self.runs):
            return None
        return (
            f"The run {gone.name} was pruned on {pruning.day}. Its published reviews still open, "
            "and importing its logs again brings it back."
        )

    def _why_gone(self, key: str) -> str:
        fate = fate_of(self.former.get(key), self.sources, self.notices)
        return f"It stood for {fate}." if fate else _GONE
