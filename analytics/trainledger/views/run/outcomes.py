"""How a run ended, and which run a page should open on."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

from trainledger.books import Incident, Run
from trainledger.units import HOUR, duration

_TRIAL_SHARE = 0.1


class Kind(StrEnum):
    """The sections of the list of runs. Each value is a section's title."""

    TRAINING = "Trainings"
    TRIAL = "Short trials"
    NO_STEP = "No step"


def has_no_step(run: Run) -> bool:
    """Returns whether the run's logs show launches but no training step."""
    return run.from_logs and run.last_step is None


def final_incident(run: Run) -> Incident | None:
    """Returns the incident that ended the run's last attempt, if there is one."""
    last = len(run.attempts) - 1
    return next(
        (incident for incident in reversed(run.incidents) if incident.attempt == last), None
    )


def ending(run: Run) -> str:
    """Says in a few words how a run ended: completed, the cause of its last stop, or not logged."""
    if run.completed:
        return "Completed"
    return _on_server(*last) if (last := run.verdicts.last) else "No end in the log"


def no_step_sentence(run: Run, wall_s: float) -> str:
    """Says why a run stopped before its first training step."""
    incidents = run.failures or run.incidents
    if not incidents:
        return f"{run.name} logged no training step, so its goodput is unknown."
    verb = "died" if run.failures else "stopped"
    if len(run.attempts) == 1:
        after = f", {duration(wall_s)} after its launch" if wall_s >= 1 else ""
        return f"{run.name} {verb} before its first logged step{after}: {_cause(incidents[0])}."
    causes = Counter(map(_cause, incidents))
    cause, count = causes.most_common(1)[0]
    why = "The cause" if len(causes) == 1 else f"The commonest cause, {count:,} times,"
    if count == 1 < len(causes):
        cause, why = _cause(incidents[-1]), "The last cause"
    return (
        f"{run.name} {verb} before its first logged step in {len(incidents):,} of "
        f"{len(run.attempts):,} launches, and none logged a step. {why} was: {cause}."
    )


def least_training_s(longest_s: float | None) -> float:
    """A short trial trained for under an hour, and under a tenth of the longest run."""
    return min(HOUR, _TRIAL_SHARE * (longest_s or 0.0))


def kinds(runs: Sequence[Run]) -> list[Kind]:
    """Classifies each run."""
    trained = [run.outline.training_s for run in runs]
    enough = least_training_s(max(filter(None, trained), default=None))
    training, trial, no_step = Kind.TRAINING, Kind.TRIAL, Kind.NO_STEP
    return [
        no_step if has_no_step(run) else training if seconds is None or seconds >= enough else trial
        for run, seconds in zip(runs, trained, strict=True)
    ]


def default_run(runs: Sequence[Run]) -> Run:
    """Returns the run that pages open on: the latest one that trained for long.

    Trials and launches that died come last, and a run with a goodput comes before one without.
    """
    order = list(reversed(Kind))
    ranked = zip(runs, kinds(runs), strict=True)
    return max(
        ranked,
        key=lambda pair: (order.index(pair[1]), pair[0].trust.level != "unknown", pair[0].end or 0),
    )[0]


def _cause(incident: Incident) -> str:
    return _on_server(incident.cause, incident.node)


def _on_server(cause: str, node: str | None) -> str:
    return cause.rstrip(".") + (f" on {node}" if node else "")
