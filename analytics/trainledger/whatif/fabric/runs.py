"""A scenario that starts from what a run's logs say."""

import math
from dataclasses import dataclass, replace
from statistics import fmean

from trainledger.books import Run
from trainledger.errors import InputError
from trainledger.units import DAY, YEAR, counted, duration, percent
from trainledger.whatif.degrees import logged_degrees
from trainledger.whatif.fabric.scenario import Job, Rates, Scenario
from trainledger.whatif.fabric.topology import MAX_ACCELERATORS, Fabric


@dataclass(frozen=True)
class Start:
    scenario: Scenario
    measured: dict[str, str]
    """The fields that came from the logs, by dotted name, each with its value in words."""
    notes: tuple[str, ...] = ()


def sized(accelerators: int, per_host: int = 8) -> Scenario | None:
    """The default fabric for a job of this size; None if it fits one host or is too large."""
    per_host = math.gcd(accelerators, per_host)
    if not per_host < accelerators <= MAX_ACCELERATORS:
        return None
    return Scenario(fabric=Fabric(accelerators=accelerators, per_host=per_host))


def of_run(run: Run) -> Start:
    """Whatever the logs do not give keeps its default. They never describe the fabric itself."""
    servers = max((len(attempt.nodes) for attempt in run.attempts), default=0)
    size = run.accelerators or 0
    per_host = size // servers if servers and size and size % servers == 0 else 8
    base = sized(size, per_host)
    if base is None:
        why = "is not known" if not size else "is beyond the model"
        why = "fits one host" if 0 < size <= per_host else why
        return Start(Scenario(), {}, (f"This run's size {why}, so this is an example cluster.",))

    measured, notes = {"fabric.accelerators": f"{size:,}"}, []
    job, rates, totals = Job(), Rates(), run.totals()
    if run.pace_s and run.pace_s <= DAY:
        job, measured["job.step_s"] = replace(job, step_s=run.pace_s), duration(run.pace_s)
    if totals.goodput is not None:
        job = replace(job, goodput=min(totals.goodput, 1.0))
        measured["job.goodput"] = percent(totals.goodput)
    if costs := [incident.lost_s for incident in run.failures if incident.lost_s is not None]:
        job = replace(job, interruption_s=min(fmean(costs), YEAR))
        measured["job.interruption_s"] = f"{duration(fmean(costs))}, the mean of {len(costs):,}"
    network = {i.group or i.id for i in run.failures if i.category == "network"}
    if network and (running_s := totals.seconds["productive"] + totals.seconds["lost_progress"]):
        rates = Rates(interruptions_per_day=min(len(network) / running_s * DAY, 1e4))
        seen = f"{counted(len(network), 'network incident')} in {duration(running_s)} of running"
        measured["rates.interruptions_per_day"] = seen
        if len(network) < 5:
            notes.append(f"The fault rates rest on {seen}, so they could be several times off.")
    scenario = replace(base, job=job, rates=rates)
    if laid_out := _laid_out(scenario, run):
        scenario = laid_out
        measured["job.tensor"] = str(scenario.job.tensor)
        measured["job.pipeline"] = str(scenario.job.pipeline)
    return Start(scenario, measured, tuple(notes))


def _laid_out(scenario: Scenario, run: Run) -> Scenario | None:
    """With the tensor and pipeline sizes of the run's latest layout, if it has one that fits."""
    sizes = logged_degrees(run)
    if not {"tp", "pp"} <= sizes.keys():
        return None
    try:
        job = replace(scenario.job, tensor=sizes["tp"], pipeline=sizes["pp"])
        return replace(scenario, job=job)
    except InputError:
        return None
