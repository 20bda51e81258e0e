"""The JSON API's routes. Each calls the function that its command calls.

No parameter is a path: a request never names a file on the server.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from trainledger import pipeline
from trainledger.books import Analysis
from trainledger.diagnosis.triage.verdict import judge, latest_attempt
from trainledger.errors import InputError, NotFound
from trainledger.models.cluster.selection import Selection, check_grouping
from trainledger.reviews import drafts, flat, publishing
from trainledger.reviews.document import document
from trainledger.reviews.masking import SensitiveNames
from trainledger.units import parse_time
from trainledger.views.cluster import answers, overview_answers
from trainledger.views.cluster.overview_links import FILTERS
from trainledger.views.files import sources
from trainledger.views.run.documents import Document, runs_document
from trainledger.views.triage import stored
from trainledger.views.triage.documents import verdict_document
from trainledger.workspace import Workspace
from trainledger.workspace.cache.keeper import Snapshot
from trainledger.workspace.collect import status
from trainledger.workspace.query.run_frames import run_frames
from trainledger.workspace.store import address

_LARGEST_FLEET = 1_000_000


class BadParameter(InputError):
    """A parameter of a request cannot be used."""

    def __init__(self, parameter: str, message: str) -> None:
        said = re.sub(r"^[\w-]+: ", "", message)
        super().__init__(f"{parameter}: {said}")
        self.parameter = parameter


class Unanswerable(InputError):
    """The request is in order, but the workspace lacks the data for an answer."""


@contextmanager
def _blaming(parameter: str | None) -> Iterator[None]:
    """Takes an `InputError` for a parameter's fault or, without one, for a lack of data."""
    try:
        yield
    except (NotFound, BadParameter):
        raise
    except InputError as error:
        said = re.sub(r"--(fleet)-(size)", r"\1_\2", error.message).replace(
            "--exposure", "exposure"
        )
        raise (BadParameter(parameter, said) if parameter else Unanswerable(said)) from None


@dataclass(frozen=True)
class ApiQuestion:
    """A request's checked parameters, and the books to answer it from."""

    workspace: Workspace
    snapshot: Snapshot | None
    given: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.given.get(name)

    @property
    def books(self) -> Snapshot:
        assert self.snapshot is not None
        return self.snapshot

    @property
    def analysis(self) -> Analysis:
        return self.books.analysis

    def window(self, zone: str = "UTC") -> tuple[float | None, float | None]:
        with _blaming("until"):
            return overview_answers.window(self["since"], self["until"], zone)

    def selected(self) -> Analysis:
        """Returns the analysis of the cluster, which must have the run, if those are given."""
        analysis = pipeline.select(self.analysis, cluster=self["cluster"])
        if self["run"] is not None:
            if not (analysis.runs or analysis.why_pruned(self["run"])):
                raise NotFound(f"No run has the id or name {self['run']!r}.")
            with _blaming("run"):
                analysis.run(self["run"])
        return analysis


def _runs(asked: ApiQuestion) -> Document:
    """Every run, as `trainledger runs` gives them."""
    asked.selected()
    damage = asked.workspace.known_damage()
    return runs_document(asked.analysis, asked["run"], asked["cluster"], damage)


def _run(asked: ApiQuestion) -> Document:
    """The run with this id or name, as `trainledger runs --run` gives it."""
    return _runs(asked)


def _cluster(asked: ApiQuestion) -> Document:
    """All jobs added up by group and by week, as `trainledger cluster` gives them."""
    settings = overview_answers.settings_for(None, asked.workspace)
    asked.window(settings.timezone)
    only = {name: asked[name] for name in FILTERS}
    frames_of = partial(run_frames, asked.workspace, asked.books)
    with _blaming(None):
        overview = overview_answers.overview(
            asked.analysis, settings, asked["since"], asked["until"], only, frames_of
        )
        return overview_answers.document(overview, asked["by"] or "team")


def _fit(asked: ApiQuestion) -> Document:
    """Failure, restart and repair models, as `trainledger fit` gives them."""
    analysis = pipeline.narrow(asked.selected(), run=asked["run"])
    with _blaming(None):
        return answers.fit(analysis, asked["fleet_size"], asked["exposure"], asked.window())


def _fleet(asked: ApiQuestion) -> Document:
    """Each server's score, and which to drain, as `trainledger fleet` gives them."""
    with _blaming(None):
        return answers.fleet(asked.selected(), asked["fleet_size"], asked.window(), asked["run"])


def _triage(asked: ApiQuestion) -> Document:
    """What to do about a job or a run's latest attempt, as `trainledger triage` gives it."""
    if (asked["job"] is None) == (asked["run"] is None):
        raise BadParameter("job", "give either job or run.")
    analysis = asked.selected()
    if asked["job"] is None:
        run = analysis.run(asked["run"])
        verdict = judge(asked.analysis, run, latest_attempt(run))
    else:
        with _blaming("cluster"):
            verdict = stored.of_job(asked.workspace, analysis, asked["job"])
    files = {source.id: source for source in analysis.sources}
    return verdict_document(verdict, files) | {"warnings": list(verdict.notes)}


def _sources(asked: ApiQuestion) -> Document:
    """How each source is doing, as `trainledger collect --status` gives it."""
    return sources.document(status.read(asked.workspace.layout), time.time())


def _reviews(asked: ApiQuestion) -> Document:
    """The stored reviews, latest first, each with its published versions."""
    workspace = asked.workspace
    return publishing.listing_document(workspace, address.known(workspace.layout) or "")


def _review(asked: ApiQuestion) -> Document:
    """A review's draft with its masks, as the Reviews page exports it."""
    draft = drafts.load(asked.workspace, asked["review"])
    is_masked = draft.masks.users or draft.masks.servers
    names = SensitiveNames.of(asked.analysis) if is_masked else SensitiveNames()
    return dict(flat.as_json(document(draft, draft.masks, names)))


def _time(text: str) -> str:
    if re.search(r"T[\d:.]+ \d\d:?\d\d$", text):
        raise InputError("in an address, the + before a zone must be written %2B.")
    parse_time(text)
    return text


def _grouping(text: str) -> str:
    check_grouping(text)
    return text


def _fleet_size(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,7}", text) and 0 < int(text) <= _LARGEST_FLEET):
        raise InputError(f"{text!r} is not a whole number from 1 to {_LARGEST_FLEET:,}.")
    return int(text)


def _exposure(text: str) -> str:
    if text not in ("runs", "faults", "jobs"):
        raise InputError(f"{text!r} is none of runs, faults and jobs.")
    return text


def _size(text: str) -> str:
    Selection(only={"size": text})
    return text


_PARSERS: Mapping[str, Callable[[str], object]] = {
    "since": _time,
    "until": _time,
    "by": _grouping,
    "size": _size,
    "fleet_size": _fleet_size,
    "exposure": _exposure,
}


@dataclass(frozen=True)
class Route:
    """One address of the API. The docstring of `answer` describes it in the index."""

    name: str
    answer: Callable[[ApiQuestion], Document]
    parameters: Sequence[str] = ()
    key: str | None = None
    """The parameter that the rest of the path gives."""
    needs_books: bool = True
    is_cached: bool = True
    """Whether its answer follows from the books, the settings and the parameters alone."""

    @property
    def path(self) -> str:
        return self.name + f"/{{{self.key}}}" * bool(self.key)

    def parse(self, query: Sequence[tuple[str, str]], key: str) -> dict[str, object]:
        """Returns the parameters. An empty one counts as absent, as a dashboard sends it."""
        given: dict[str, object] = {self.key: key} if self.key else {}
        for name, text in query:
            if name not in self.parameters:
                taken = ", ".join(self.parameters) or "none"
                raise BadParameter(name, f"this route has no such parameter. It takes {taken}.")
            if name in given:
                raise BadParameter(name, "it is given twice. Give it once.")
            if text:
                with _blaming(name):
                    given[name] = _PARSERS.get(name, str)(text)
        return given


_FITTED = ("run", "cluster", "since", "until", "fleet_size")
ROUTES = (
    Route("runs", _runs, ("cluster",)),
    Route("runs", _run, ("cluster",), key="run"),
    Route("cluster", _cluster, ("by", "since", "until", *FILTERS)),
    Route("fit", _fit, (*_FITTED, "exposure")),
    Route("fleet", _fleet, _FITTED),
    Route("triage", _triage, ("job", "run", "cluster")),
    Route("sources", _sources, needs_books=False),
    Route("reviews", _reviews, needs_books=False),
    Route("reviews", _review, key="review", is_cached=False),
)
