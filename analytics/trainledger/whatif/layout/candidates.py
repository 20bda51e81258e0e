"""Enumerates every valid layout of a job, as columns."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import islice, product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trainledger.errors import InputError
from trainledger.whatif.degrees import divisors
from trainledger.whatif.layout.job import RECOMPUTE, LayoutJob
from trainledger.whatif.layout.trainers import NAMES, rules

Floats = NDArray[np.float64]
SHORTEST_SLICE = 128
"""Context parallelism leaves each rank at least this many tokens of a sequence."""
LARGEST_MICRO = 64
MAX_LAYOUTS = 10_000_000
"""Before recomputation is chosen, and before the trainer refuses any."""
MAX_GRIDS = 50_000
"""Ways to divide the devices."""
_BLOCK = 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Layouts:
    """Many layouts, as arrays. Ranks are numbered tensor, context, data, pipeline."""

    tp: Floats
    pp: Floats
    cp: Floats
    ep: Floats
    """Experts are spread over this many of the data and context ranks."""
    dp: Floats
    zero: Floats
    shard: Floats
    micro: Floats
    interleave: Floats
    recompute: Floats
    """An index into `RECOMPUTE`."""

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> "Layouts":
        """Takes `COLUMNS` from a frame."""
        numbers = frame.select(pl.col(name).to_physical().cast(pl.Float64) for name in COLUMNS)
        return cls(**{name: numbers[name].to_numpy() for name in COLUMNS})

    def blocks(self, size: int = 8192) -> Iterator["Layouts"]:
        """Yields pieces whose arithmetic stays in the processor's cache."""
        for first in range(0, len(self.tp), size):
            yield Layouts(**{name: getattr(self, name)[first : first + size] for name in COLUMNS})

    @property
    def devices(self) -> Floats:
        return self.tp * self.pp * self.cp * self.dp

    def tokens(self, job: LayoutJob) -> Floats:
        """Returns the tokens of one microbatch on one context rank."""
        return self.micro * job.seq / self.cp

    def microbatches(self, job: LayoutJob) -> Floats:
        """Returns the microbatches of one data rank in a step."""
        return job.batch / (self.dp * self.micro)

    def stage_layers(self, job: LayoutJob) -> Floats:
        """Returns the layers on the fullest stage."""
        return np.ceil(job.model.layers / self.pp)


COLUMNS = tuple(field.name for field in fields(Layouts))
_RECOMPUTE = pl.Enum(RECOMPUTE)


def single_layout(layout: Mapping[str, Any]) -> Layouts:
    """Wraps one row of a plan as `Layouts`."""
    frame = pl.DataFrame({name: [layout[name]] for name in COLUMNS})
    return Layouts.from_frame(frame.cast({"recompute": _RECOMPUTE}))


def _allowed(fixed: int | None, values: Iterable[int]) -> list[int]:
    return [value for value in values if fixed in (None, value)]


def degrees(job: LayoutJob) -> tuple[list[int], list[int], list[int], list[int]]:
    """Returns the tensor, pipeline, context and expert sizes that the model allows."""
    model, fixed = job.model, job.fixed
    # Megatron and torchtitan give each rank whole key heads; mesh compilers copy them.
    copies = fixed.tp is not None or job.accelerator.topology != "switch"
    tensor = [
        n
        for n in divisors(model.heads)
        if model.groups % n == 0 or (copies and n % model.groups == 0)
    ]
    context = [
        n
        for n in divisors(job.seq)
        if n == 1 or (job.seq % (2 * n) == 0 and job.seq // n >= SHORTEST_SLICE)
    ]
    allowed = {
        "tp": (tensor, f"does not share out {model.heads} heads and {model.groups} key heads"),
        "pp": (list(range(1, model.layers + 1)), f"is more than the {model.layers} layers"),
        "cp": (context, f"does not cut {job.seq:,} tokens into even slices of {SHORTEST_SLICE}+"),
        "ep": (list(divisors(model.experts or 1)), f"does not divide {model.experts} experts"),
    }
    kept = []
    for name, (values, fault) in allowed.items():
        kept.append(_allowed(getattr(fixed, name), values))
        if not kept[-1]:
            remedy = f"{values[-1]} or fewer" if name == "pp" else ", ".join(map(str, values))
            raise InputError(f"{name}: {getattr(fixed, name)} {fault}. Use {remedy}.")
    return kept[0], kept[1], kept[2], kept[3]


def _grids(job: LayoutJob, whole: bool) -> Iterator[tuple[int, int, int, int, int]]:
    """Yields each way to divide the devices, as tp, pp, cp, ep and dp.

    Unless `whole`, devices may stand idle, but no more than a quarter beyond the fewest.
    """
    tensor, pipeline, context, expert = degrees(job)
    layers, ranks, grids = job.model.layers, divisors(job.batch), []
    if whole:
        pipeline = [n for n in pipeline if job.count % n == 0]
    elif job.fixed.pp is None:
        pipeline = [n for n in pipeline if n == math.ceil(layers / math.ceil(layers / n))]
    for tp, pp, cp in product(tensor, pipeline, context):
        room, left = divmod(job.count, tp * pp * cp)
        if room and not (whole and (left or job.batch % room)):
            grids.append((tp, pp, cp, ranks[bisect_right(ranks, room) - 1]))
    most = max(map(math.prod, grids), default=0)
    for tp, pp, cp, dp in grids:
        if tp * pp * cp * dp >= 0.75 * most:
            yield from ((tp, pp, cp, ep, dp) for ep in expert if dp * cp % ep == 0)


def _cross_join(frame: pl.LazyFrame, name: str, values: Iterable[Any]) -> pl.LazyFrame:
    kind = _RECOMPUTE if name == "recompute" else pl.Int64
    return frame.join(pl.LazyFrame({name: list(values)}, {name: kind}), how="cross")


def _schedules(job: LayoutJob, grids: pl.DataFrame) -> pl.DataFrame:
    """Returns the microbatches and interleavings of each `pp` and `dp`."""
    fixed, layers = job.fixed, job.model.layers
    pp, dp, micro, interleave = map(pl.col, ("pp", "dp", "micro", "interleave"))
    held = (layers + pp - 1) // pp
    # Only the embedding's and the loss's chunks may be left without a layer.
    chunked = (pp > 1) & (held % interleave == 0) & (pp * interleave <= layers + 2)
    counts = _allowed(fixed.interleave, range(1, layers // 2 + 2))
    chunks = _cross_join(grids.lazy().select("pp").unique(), "interleave", counts)
    sizes = [fixed.micro] if fixed.micro else (n for n in divisors(job.batch) if n <= LARGEST_MICRO)
    return (
        _cross_join(grids.lazy().select("pp", "dp").unique(), "micro", sizes)
        .filter(job.batch % (dp * micro) == 0)
        .join(chunks.filter((interleave == 1) | chunked), on="pp")
        .filter((interleave == 1) | (job.batch // (dp * micro) % pp == 0))
        .sort(pl.all())
        .collect()
    )


def _shardings(job: LayoutJob, grids: pl.DataFrame) -> pl.DataFrame:
    """Returns the sharding stages, and the ranks that share a copy, by `cp`, `ep` and `dp`."""
    fixed, options = job.fixed, grids.lazy().select("cp", "ep", "dp").unique()
    cp, ep, dp, zero, shard, copies = map(pl.col, ("cp", "ep", "dp", "zero", "shard", "copies"))
    if fixed.shard:
        options = options.with_columns(shard=pl.lit(fixed.shard, pl.Int64))
        options = options.filter(dp * cp % shard == 0)
    else:
        options = _cross_join(
            options, "copies", (0, *(2**n for n in range(job.count.bit_length())))
        )
        options = options.filter((copies == 0) | ((dp % copies == 0) & (dp * cp > copies)))
        options = options.with_columns(
            shard=pl.when(copies == 0).then(1).otherwise(dp * cp // copies)
        )
    options = _cross_join(options, "zero", _allowed(fixed.zero, range(4)))
    sharded = (zero > 0) & (shard > 1) & (shard % ep == 0) & (shard % cp == 0)
    # With one rank there is nothing to shard, so any stage that is asked for is the same.
    alone = (dp * cp == 1) & (zero == (fixed.zero or 0))
    options = options.filter(sharded | ((zero == 0) & (shard == 1)) | alone)
    return options.select("cp", "ep", "dp", "zero", "shard").sort(pl.all()).collect()


def _too_many(what: str, most: int) -> InputError:
    return InputError(
        f"This job has {what}, and the search takes at most {most:,}. Fix a size that you "
        "already know, such as tp, cp or ep, and the rest is searched."
    )


def candidate_blocks(job: LayoutJob, whole: bool = True) -> Iterator[pl.DataFrame]:
    """Yields the layouts that the job's trainer takes, a few divisions of the devices at a time.

    They are counted before any is made, so that too many are refused at once.
    """
    rows = list(islice(_grids(job, whole), MAX_GRIDS + 1))
    if len(rows) > MAX_GRIDS:
        raise _too_many("too many ways to divide its devices", MAX_GRIDS)
    grids = pl.DataFrame(rows, dict.fromkeys(COLUMNS[:5], pl.Int64), orient="row")
    choices = {("pp", "dp"): _schedules(job, grids), ("cp", "ep", "dp"): _shardings(job, grids)}
    grids = grids.with_columns(layouts=pl.lit(1, pl.Int64))
    for keys, table in choices.items():
        grids = grids.join(table.group_by(keys).len(), on=keys, maintain_order="left")
        grids = grids.with_columns(pl.col("layouts") * pl.col("len")).drop("len")
    if (count := grids["layouts"].sum()) > MAX_LAYOUTS:
        raise _too_many(f"{count:,} layouts", MAX_LAYOUTS)
    levels = [job.fixed.recompute] if job.fixed.recompute else RECOMPUTE
    numbered = grids.with_columns(block=pl.col("layouts").cum_sum() // _BLOCK)
    for block in numbered.partition_by("block"):
        layouts = block.lazy()
        for keys, table in choices.items():
            layouts = layouts.join(table.lazy(), on=keys, maintain_order="left_right")
        layouts = _cross_join(layouts.filter(True, *rules(job).values()), "recompute", levels)
        if (taken := layouts.select(COLUMNS).collect()).height:
            yield taken


def candidates(job: LayoutJob) -> pl.DataFrame:
    """Returns all the blocks as one frame, which is empty if nothing divides evenly."""
    kinds = dict.fromkeys(COLUMNS, pl.Int64) | {"recompute": _RECOMPUTE}
    return pl.concat([pl.DataFrame(schema=kinds), *candidate_blocks(job)])


def why_none(job: LayoutJob) -> str:
    """Says why there are no candidates, for a job with something fixed or with a trainer."""
    free = next(candidate_blocks(replace(job, trainer="other")), None)
    if job.trainer and free is not None:
        broken = {reason: free.select((~rule).sum()).item() for reason, rule in rules(job).items()}
        return (
            f"{NAMES[job.trainer]} takes no such layout: {max(broken, key=broken.__getitem__)}. "
            "Leave more to the search, or choose another trainer."
        )
    fixed = job.fixed
    given = {name: value for name, value in vars(fixed).items() if value is not None}
    replica = (fixed.tp or 1) * (fixed.pp or 1) * (fixed.cp or 1)
    if job.count % replica:
        return (
            f"count: {job.count:,} devices do not divide into replicas of tp × pp × cp = "
            f"{replica:,}. Use a multiple, such as {max(job.count // replica, 1) * replica:,}."
        )
    if not any(_grids(job, whole=True)):
        ranks = job.count // replica
        if job.batch % ranks:
            return (
                f"batch: {job.batch:,} sequences do not divide among {ranks:,} data ranks. "
                f"Use a multiple, such as {math.ceil(job.batch / ranks) * ranks:,}."
            )
        return f"ep: {fixed.ep} does not divide the data and context ranks. Lower it."
    return (
        f"No layout has {', '.join(f'{name} {value}' for name, value in given.items())}. The "
        "microbatch must divide a rank's batch; interleaving must divide a stage's layers and "
        "needs microbatches in multiples of pp; shard must divide dp × cp. Leave one to the search."
    )
