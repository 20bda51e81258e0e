"""Every layout of a job, ranked by MFU times goodput."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from trainledger.errors import InputError
from trainledger.units import DAY, HOUR
from trainledger.whatif.layout import memory, step, survival
from trainledger.whatif.layout.candidates import Floats, Layouts, candidates, why_none
from trainledger.whatif.layout.hardware import GIB
from trainledger.whatif.layout.job import RECOMPUTE, Job
from trainledger.whatif.strategies.scenario import Scenario

Row = dict[str, Any]
_LEANEST = 1000
GRID = ("tp", "pp", "cp", "ep", "dp")


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    job: Job
    layouts: pl.DataFrame
    """Those that fit, best first, without needless recomputation; else the leanest."""
    tried: int
    fit: int
    """How many of those that were tried fit in memory."""
    failures: Scenario
    spares: float
    """Devices that are paid for while out for repair."""

    @property
    def best(self) -> Row:
        return self.layouts.row(0, named=True)

    @property
    def fitting(self) -> pl.DataFrame:
        return self.layouts if self.fit else self.layouts.clear()

    def best_by(self, merit: pl.Expr) -> Row:
        """Among those that fit, of which there must be one."""
        fitting = self.fitting
        return fitting.row(fitting.select(merit.arg_max()).item(), named=True)

    def shortlist(self, count: int) -> pl.DataFrame:
        """The best of each way to divide the devices; then, if those are few, the next best."""
        ranked = self.layouts.with_row_index("rank", 1)
        repeats = ~pl.struct(GRID).is_first_distinct()
        return ranked.bottom_k(count, by=[repeats, "rank"]).sort("rank")


def _levels(job: Job) -> Sequence[Any]:
    return [job.fixed.recompute] if job.fixed.recompute else RECOMPUTE


def _valid(job: Job) -> pl.DataFrame:
    """At one level of recomputation, which does not bear on whether a layout is valid.

    Layouts use every device where any can. A mesh gives a job a partition of any size.
    """
    tiles, fixed = job.accelerator.tiles, job.fixed
    if tiles and job.count > tiles.dies:
        raise InputError(f"count: the machine has {tiles.dies:,} dies. Use fewer, or add rows.")
    plain = replace(job, fixed=replace(fixed, recompute=_levels(job)[0]))
    found = candidates(plain, whole=tiles is None)
    if found.is_empty() and not tiles and (fixed.tp, fixed.pp, fixed.cp) == (None, None, None):
        found = candidates(plain, whole=False)
    if found.is_empty():
        raise InputError(why_none(job))
    return found


def _in_blocks(
    model: Callable[[Job, Layouts], dict[str, Floats]], job: Job, layouts: Layouts
) -> dict[str, Floats]:
    found = [model(job, block) for block in layouts.blocks()]
    return {name: np.concatenate([block[name] for block in found]) for name in found[0]}


def _worth_timing(job: Job, valid: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """With their memory; and how many of `valid` fit.

    Recomputing more only slows a layout that already fits, except where it spares streaming.
    """
    capacity, levels, waiting = job.accelerator.capacity_gb, _levels(job), valid
    kept, fit, settled = [], 0, 0
    for level in levels:
        tried = waiting.with_columns(recompute=pl.lit(level, valid["recompute"].dtype))
        held = _in_blocks(memory.holdings, job, Layouts.of(tried))
        sizes = {f"{name}_gb": held[name] / GIB for name in memory.HOLDINGS}
        tried = tried.with_columns(**sizes, memory_gb=np.asarray(sum(sizes.values())))
        fits = tried["memory_gb"] <= capacity
        kept.append(tried.filter(fits))
        fit += settled + len(kept[-1])
        if job.accelerator.tiles is None:
            waiting, settled = waiting.filter(~fits), settled + len(kept[-1])
        if waiting.is_empty():
            fit += settled * (len(levels) - len(kept))
            break
    return pl.concat(kept) if fit else tried.bottom_k(_LEANEST, by="memory_gb"), fit


def search(job: Job, history: Scenario | None = None) -> Plan:
    """`history` gives failures and restarts at any size; by default they are Llama 3's."""
    valid, device = _valid(job), job.accelerator
    frame, fit = _worth_timing(job, valid)
    layouts = Layouts.of(frame)
    parts = _in_blocks(step.parts, job, layouts)
    step_s = np.asarray(sum(parts.values()))
    scenario = survival.failing(job, history or Scenario(), float(step_s.min()))
    restarting, elastic = survival.goodputs(job, layouts, scenario)
    spares = survival.spare_devices(job, scenario)

    hours = pl.col("days") * DAY / HOUR
    price = pl.lit(device.price, pl.Float64)
    frame = (
        frame.with_columns(
            **{f"{name}_s": seconds for name, seconds in parts.items()},
            devices=layouts.devices.astype(np.int64),
            replica_devices=survival.replica_devices(layouts).astype(np.int64),
            step_s=step_s,
            mfu=job.ideal_s / step_s,
            fits=pl.col("memory_gb") <= device.capacity_gb,
            checkpoint_s=survival.checkpoint_s(job, layouts),
            goodput_restart=restarting,
            goodput_elastic=elastic,
            goodput=elastic if job.recovery == "elastic" else restarting,
        )
        .with_columns(
            useful=pl.col("mfu") * pl.col("goodput"),
            tokens_per_day=job.step_tokens * DAY * pl.col("goodput") / pl.col("step_s"),
        )
        .with_columns(days=job.budget / pl.col("tokens_per_day"))
        .with_columns(
            energy_mwh=hours * job.count * device.watts * job.pue / 1e6,
            cost_usd=hours * (job.count + spares) * price,
        )
    )
    # Of layouts that are equally good, the one that needs least memory comes first.
    merit = pl.when("fits").then(-pl.col("useful").round(7)).otherwise(1.0)
    ranked = frame.sort(merit, "memory_gb", maintain_order=True)
    tried = len(valid) * len(_levels(job))
    return Plan(job=job, layouts=ranked, tried=tried, fit=fit, failures=scenario, spares=spares)
