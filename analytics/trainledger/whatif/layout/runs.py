"""What a run's logs can tell a plan, and a plan set to the step time that they show."""

from dataclasses import dataclass, replace

import polars as pl

from trainledger.books import Run
from trainledger.errors import InputError
from trainledger.whatif.degrees import logged_degrees
from trainledger.whatif.layout.calibration import calibrated, with_efficiency
from trainledger.whatif.layout.candidates import single
from trainledger.whatif.layout.job import MOST_DEVICES, Fixed, Job, build
from trainledger.whatif.layout.search import Row, search
from trainledger.whatif.strategies.fitting import fit_scenario
from trainledger.whatif.strategies.scenario import Scenario


@dataclass(frozen=True, kw_only=True, eq=False)
class Logged:
    """Logs give neither the model's shape nor the accelerator."""

    values: dict[str, int]
    """Those of `count` and `batch` that are known."""
    degrees: dict[str, int]
    step_s: float | None
    history: Scenario | None
    """None if the run gives no failure rate."""
    paced_goodput: float | None
    notes: tuple[str, ...]


def logged(run: Run) -> Logged:
    sizes = logged_degrees(run)
    last = run.steps.tail(200).filter(pl.col("attempt") == pl.col("attempt").last())
    batch = last.select((pl.col("samples").diff() / pl.col("step").diff()).median()).item()
    whole = batch is not None and 1 <= batch < 2**21 and batch == int(batch)
    values = {"count": run.accelerators, "batch": int(batch) if whole else None}
    try:
        fitted = fit_scenario(run) if run.accelerators else None
    except InputError:
        fitted = None
    known = fitted is not None and "failures.mtbf_s" in fitted.basis
    return Logged(
        values={name: value for name, value in values.items() if value},
        degrees={"cp": 1, **sizes} if sizes else {},
        step_s=run.pace_s,
        history=fitted.scenario if fitted and known else None,
        paced_goodput=run.totals().paced_goodput,
        notes=fitted.notes if fitted and known else (),
    )


def stand_in(found: Logged) -> Job:
    """The run's size and batch, with an assumed model that suits the size."""
    count = min(found.values.get("count", 1024), MOST_DEVICES)
    size = "405b" if count >= 8192 else "70b" if count >= 256 else "8b"
    assumed = {"model": f"llama3-{size}", "accelerator": "h100", "seq": 4096, "batch": 2048}
    return build(assumed | found.values | {"count": count})


@dataclass(frozen=True, kw_only=True, eq=False)
class Calibration:
    job: Job
    """With the constants that give the measured step."""
    ran: Job
    """The job that was measured, with those constants and its whole layout fixed."""
    layout: Row
    """The layout that is taken to be the run's, as predicted before."""
    step_s: float
    mfu: float
    """Measured."""


def calibrate(job: Job, step_s: float, run: Logged | None = None) -> Calibration:
    """`job` took `step_s`; or it did at the size, batch and layout that `run` logged.

    What neither fixes is taken to have been the best choice.
    """
    ran = build({**run.values, "fixed": run.degrees}, job) if run else job
    layout = search(ran).best
    if not layout["fits"]:
        raise InputError(
            f"This job needs {layout['memory_gb']:,.0f} GB a device, so it cannot be the one "
            "that ran. Check the model, the accelerator and the layout."
        )
    efficiency = calibrated(ran, single(layout), step_s)
    tuned = with_efficiency(job, efficiency)
    sources = {**job.accelerator.sources, "efficiency": f"calibrated to a step of {step_s:.3g} s"}
    tuned = replace(tuned, accelerator=replace(tuned.accelerator, sources=sources))
    fixed = Fixed(**{name: layout[name] for name in vars(Fixed())})
    ran = replace(ran, accelerator=tuned.accelerator, fixed=fixed)
    return Calibration(job=tuned, ran=ran, layout=layout, step_s=step_s, mfu=ran.ideal_s / step_s)
