"""The pin button of each Fleet and Plan page. Imports are local, so a page loads only its own."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

import plotly.graph_objects as go
import polars as pl

from pages.widgets.share.pin import pin_button, run_period
from trainledger import config
from trainledger.books import Run
from trainledger.errors import InputError
from trainledger.reviews.drafting import PinPeriod
from trainledger.units import duration, when

if TYPE_CHECKING:
    from pages.widgets.cluster.fleet import FleetScope
    from trainledger.models.exposure import FailureRecord
    from trainledger.models.failures import FailureFit
    from trainledger.models.karma import Karma
    from trainledger.whatif.fabric.decision import FabricDecision
    from trainledger.whatif.fabric.scenario import FabricScenario
    from trainledger.whatif.levers import LeverEvaluator, Saving
    from trainledger.whatif.strategies.decision import Decision

_SERVERS_LISTED = 15


def _scope(scope: "FleetScope") -> dict[str, object]:
    return {
        "cluster": scope.cluster,
        "runs": scope.run or "all",
        "servers in the fleet": scope.fleet_size or "those that the files name",
    }


def _synthetic(runs: Iterable[Run]) -> list[str]:
    return ["These figures include a synthetic run."] * any(run.synthetic for run in runs)


def _period(data: str, start: float, end: float, dated: bool) -> PinPeriod:
    if not dated:
        return PinPeriod(f"{duration(end - start)} of {data}, dates unknown")
    return PinPeriod(f"{data}, {when(start)} to {when(end)}", start, end)


def _record_period(record: "FailureRecord") -> PinPeriod:
    from trainledger.models.exposure import EXPOSURES

    start, end = map(float, record.clock_times[[0, -1]])
    return _period(EXPOSURES[record.exposure].lower(), start, end, record.dated)


def failures(scope: "FleetScope", fit: "FailureFit", only: Collection[str] | None) -> None:
    from trainledger.views.cluster import failures as views
    from trainledger.views.common.estimates import ranged

    def figure() -> go.Figure | None:
        if not fit.lifetimes.sample.events or fit.record.coarse:
            return None
        return views.survival_figure(fit.lifetimes, "of running", "Still without a failure")

    rows = [
        ("Mean time between failures", ranged(fit.mtbf_s, duration)),
        ("Failures per 1,000 node-days", ranged(fit.rate)),
        ("Weibull shape", ranged(fit.shape)),
    ]
    fitted = {"data": fit.record.description, "categories": ", ".join(sorted(only or ["all"]))}
    pin_button(
        "Failure models",
        views.headline(fit),
        inputs=_scope(scope) | fitted,
        period=_record_period(fit.record),
        figure=figure,
        table=(("Figure", "Estimate (95% interval)"), rows),
        caveats=[*_synthetic(scope.analysis().runs), *fit.notes],
    )


def servers(scope: "FleetScope", karma: "Karma", caveats: Sequence[str]) -> None:
    from trainledger.views.cluster.servers import HEADER, headline, rows

    worst = karma.urgent.filter(pl.col("action") != "keep").head(_SERVERS_LISTED)
    fleet = karma.fleet
    pin_button(
        "Servers",
        headline(karma),
        inputs=_scope(scope) | {"faults": fleet.faults.height},
        period=_period("the fleet’s history", fleet.start, fleet.end, fleet.dated),
        table=(HEADER, rows(worst)),
        caveats=[*_synthetic(scope.analysis().runs), *caveats],
    )


def levers(evaluator: "LeverEvaluator", ranked: Sequence["Saving"], sentence: str) -> None:
    from trainledger.views.levers import words as lever_words
    from trainledger.views.levers.figures import savings
    from trainledger.whatif import scenario as shared

    fit = evaluator.fitted

    def inputs() -> str:
        given = "".join(f"# {name} = {value}\n" for name, value in vars(evaluator.given).items())
        run = f"# run {fit.run.id}\n" if fit.run else ""
        return f"{run}{given}{shared.dumps(fit)}"

    pin_button(
        "What to fix",
        sentence,
        inputs=inputs,
        period=run_period(fit.run),
        seed=evaluator.scenario.seed,
        figure=(lambda: savings(ranked, lever_words.period(evaluator))) if ranked else None,
        table=[lever_words.row(saving) for saving in ranked],
        caveats=[
            f"{lever_words.baseline_sentence(evaluator)} Costs and the fabric are assumed.",
            *_synthetic([fit.run] if fit.run else []),
            *lever_words.unknown_causes(evaluator.scenario),
            *fit.notes,
        ],
    )


def strategies(
    decision: "Decision", sentence: str, figure: go.Figure, caveats: Iterable[str]
) -> None:
    from trainledger.views.strategies import words
    from trainledger.whatif.scenario import dumps

    fit, run = decision.fit, decision.fit.run
    pin_button(
        "Strategies",
        sentence,
        inputs=lambda: dumps(fit),
        period=_record_period(fit.record) if fit.record else run_period(run, fit.since),
        seed=fit.scenario.seed,
        figure=figure,
        table=(words.HEADER, words.rows(decision)),
        caveats=[
            f"Simulated from the inputs below{f', which start from {run.name}' if run else ''}.",
            *_synthetic([run] if run else []),
            *words.refusals(decision.as_run),
            *caveats,
        ],
    )


def fabric(
    decision: "FabricDecision",
    broken: "FabricScenario",
    sentence: str,
    run: Run | None,
    notes: Iterable[str],
) -> None:
    from trainledger.views.fabric import remedies
    from trainledger.views.fabric import words as fabric_words
    from trainledger.whatif.fabric.completion import evaluate

    def caveats() -> Iterable[str]:
        yield f"Assumed. {remedies.premises(decision)}"
        yield remedies.ranges(decision)
        yield from notes
        if broken.faults:
            try:
                verdict_with_faults = fabric_words.verdict(broken, evaluate(broken))
                yield f"With the faults in the inputs: {verdict_with_faults}"
            except InputError as error:
                yield f"With the faults in the inputs: {error.for_page()}"

    pin_button(
        "Fabric",
        sentence,
        inputs=lambda: config.dumps(broken),
        period=run_period(run),
        seed=broken.seed,
        table=remedies.rows(decision) or None,
        caveats=caveats(),
    )
