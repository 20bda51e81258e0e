"""Turns what step lines say into one rising counter.

Trainers count within epochs, redraw progress bars, and print the loss on a later line.
"""

import numpy as np
import polars as pl

from trainledger.readers.text.grammar import StepLines

_STEP, _EPOCH, _ELAPSED = pl.col("step"), pl.col("epoch"), pl.col("elapsed_s")


def joined(blocks: list[pl.DataFrame], spec: StepLines | None) -> pl.DataFrame:
    """One row for each record of a step."""
    if not blocks or spec is None:
        return pl.DataFrame(schema={"line": pl.UInt32, "step": pl.Int64, "time": pl.Float64})
    frame = pl.concat(blocks, how="diagonal_relaxed", rechunk=False)
    values = [name for name in spec.fields if name not in ("epoch", "elapsed_s")]
    if spec.bars:
        frame = _training_bar(frame)
    if "epoch" in frame.columns:
        frame = frame.with_columns(_EPOCH.forward_fill().backward_fill().fill_null(0))
    if spec.trailing:
        below = ["elapsed_s"] if "elapsed_s" in spec.fields and not spec.bars else []
        frame = _gathered(frame, _STEP.is_not_null(), values + below)
    if frame["step"].has_nulls():
        frame = frame.drop_nulls("step")
    if frame.height and (spec.wraps or "epoch" in frame.columns):
        frame = _across_epochs(frame)
    if "elapsed_s" in frame.columns:
        # A bar shows a step until the next one ends: its first drawing has the time.
        new = ((_STEP.diff() != 0) | (_ELAPSED.diff() < 0)).fill_null(True)
        frame = _gathered(frame, new, values + ["total"] * ("total" in frame.columns)).filter(new)
    return frame


def _gathered(frame: pl.DataFrame, opens: pl.Expr, names: list[str]) -> pl.DataFrame:
    """Fills each row that `opens` a record from the rows below it, up to the next such row."""
    record = opens.cum_sum()
    return frame.with_columns(
        pl.when(pl.when(pl.col(name).is_not_null()).then(record).backward_fill() == record).then(
            pl.col(name).backward_fill()
        )
        for name in names
    )


def _training_bar(frame: pl.DataFrame) -> pl.DataFrame:
    """Drops the bars of evaluation and data loading, which count to other totals."""
    shown = pl.col("total").forward_fill().filter(pl.col("loss").is_not_null())
    totals = frame.select(shown.drop_nulls().unique()).to_series().to_list()
    if not totals:
        longest = frame.drop_nulls("total").sort("elapsed_s", nulls_last=False)
        totals = longest["total"].tail(1).to_list()
    return frame.filter(_STEP.is_null() | pl.col("total").is_in(totals))


def _across_epochs(frame: pl.DataFrame) -> pl.DataFrame:
    step = frame["step"].to_numpy()
    gained = np.diff(step)
    interval = int(np.median(gained[gained > 0])) if (gained > 0).any() else 1
    totals = frame.get_column("total", default=pl.Series(dtype=pl.Int64))
    stated = totals.drop_nulls().mode().sort().tail(1)
    highest, lowest = int(step.max()), int(step.min())
    length = max(stated[0], highest) if len(stated) else highest + (interval if not lowest else 0)
    if "epoch" in frame.columns:
        epoch = frame["epoch"].to_numpy()
    else:
        wrapped = (step[:-1] >= length - 2 * interval) & (step[1:] <= lowest + interval)
        epoch = np.append(0, np.cumsum(wrapped & (gained < 0)))
    turns = np.diff(epoch) > 0
    if turns.any():
        within = (gained[turns] <= 0).mean() > 0.5
    else:
        within = epoch[0] > 1 and step[0] <= 2 * interval and len(stated) > 0
    if not within:
        # A total of unknown scope is no declared last step.
        unclear = not turns.any() and "epoch" in frame.columns
        return frame.drop("epoch", *["total"] * unclear, strict=False)
    # A loop that counts its steps from 0 usually counts its epochs so too.
    first = int(epoch.min()) if epoch.min() <= 1 else int(lowest > 0)
    if "elapsed_s" in frame.columns:
        elapsed = frame["elapsed_s"].fill_null(strategy="forward").fill_null(0).to_numpy()
        back = np.diff(elapsed) < 0
        carried = np.append(0, np.cumsum(np.where(back & turns, elapsed[:-1], 0)))
        restarted = np.maximum.accumulate(np.where(np.append(False, back & ~turns), carried, 0))
        frame = frame.with_columns(_ELAPSED + pl.Series(carried - restarted))
    counted = pl.Series("step", step + (epoch - first) * length, pl.Int64)
    return frame.with_columns(counted).drop("epoch", "total", strict=False)
