"""Finds the progress bar that counts the training steps of an unknown trainer."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from trainledger.readers.text import bars
from trainledger.readers.text.grammar import TEXT
from trainledger.readers.text.patterns import Patterns

_TRAINING_LABEL = r"(?i)train|epoch|\bep\b|step|\biter|fine.?tun|^[0-9]+/[0-9]+ +[0-9.]+G"
_LOSS = r"(?i)loss\w*\W{1,3}(?:[0-9]|nan)"
_FIGURE = r"[0-9]\.[0-9]{2}"
"""A label that shows figures names no task."""
_TRAINER = (
    r"(?i)wandb: |deepspeed|torch[/.]distributed|train\w*\.py|gradient checkpointing|\.backward\("
    r"|probably TRAIN this model|utils/checkpoint\.py|autograd/|saving (?:model|checkpoint)"
    r"|Running training"
)
_INFERENCE = r"(?i)Running (?:Prediction|Evaluation)|for open-end generation|\binference\b"
_LONG_BAR_S = 120
_LEAST_VALIDATIONS = 3
"""A bar that takes turns with this many bars of validation is a training loop's."""
_KERAS = r"^ *([0-9]+)/{total} (?:\[[=>.]+\] -|━+|-) .*loss"

BarGroup = dict[str, Any]
"""What all bars with one total have in common."""


@dataclass(frozen=True)
class Bar:
    """Describes the training bar: the patterns that read it, and each time that it was drawn."""

    patterns: Patterns
    drawings: pl.DataFrame
    """`row` is the place of each among the lines that were tried."""
    labelled: bool
    """The bar itself says that it trains."""
    whole_run: bool = False
    """It counts all the steps of a training, and not those of an epoch."""


def training_bar(lines: pl.Series) -> Bar | None:
    """Returns the Keras or tqdm bar that counts training steps, or None if there is none."""
    texts = lines.str.head(1200).to_frame("text").with_row_index("row")
    return _keras_bar(texts) or _tqdm_bar(texts)


def _keras_bar(texts: pl.DataFrame) -> Bar | None:
    """Finds Keras' training bar.

    The bars of `fit` stand under a heading, and those of `evaluate` do not.
    """
    if not texts["text"].str.contains(r"^Epoch [0-9]+/[0-9]+\s*$").any():
        return None
    texts = texts.with_columns(TEXT.str.replace_all("\x08", ""))
    heading = TEXT.str.contains(r"^Epoch [0-9]+/[0-9]+\s*$")
    total = r"^ *[0-9]+/([0-9]+) "
    kept = texts.filter(heading | TEXT.str.contains(_KERAS.format(total="[0-9]+")))
    totals = kept.filter(heading.shift())["text"].str.extract(total).drop_nulls()
    if totals.is_empty():
        return None
    step = _KERAS.format(total=f"(?:{'|'.join(totals.unique().sort())})")
    patterns = {
        "step": step,
        "total": total,
        "epoch": r"^Epoch ([0-9]+)/[0-9]+\s*$",
        "epochs": r"^Epoch [0-9]+/([0-9]+)\s*$",
    }
    if kept["text"].str.contains("s/step").any():
        patterns["mean_duration"] = r" ([0-9]+[mu]?s)/step"
    patterns["epoch_time"] = r"(?:[0-9\]] -|━) ([0-9]+s)\b.*(?:val_loss|/epoch)"
    return Bar(patterns, kept.filter(TEXT.str.contains(step)), labelled=True)


def _tqdm_bar(texts: pl.DataFrame) -> Bar | None:
    """Finds the tqdm bar that is most likely to count training steps.

    A bar is known by its total, because its label may change from drawing to drawing.
    """
    drawn = bars.drawings(texts).with_columns(pl.col("total").fill_null(0))
    has_loss, label = TEXT.str.contains(_LOSS), pl.col("label")
    validations = drawn.filter(pl.col("evaluates") & (pl.col("count") == pl.col("total")))
    drawn = drawn.filter(~pl.col("evaluates") & (has_loss | ~pl.col("prepares")))
    seconds = pl.col("seconds")
    kinds = (
        drawn.group_by("total")
        .agg(
            rank=pl.when(has_loss.any())
            .then(2)
            .when(label.str.contains(_TRAINING_LABEL).any())
            .then(1)
            .when(((label == "") | label.str.contains(_FIGURE)).all() & (pl.first("total") > 0))
            .then(0),
            seconds=seconds.filter((seconds.shift(-1) < seconds).fill_null(True)).sum(),
            longest_s=seconds.max(),
            word=label.str.extract("[A-Za-z]+", 0).drop_nulls().last(),
            first=pl.min("row"),
            last=pl.max("row"),
            moved=pl.max("count") > 0,
        )
        .filter(pl.col("moved") & pl.col("rank").is_not_null())
        .sort("rank", "seconds", "total", descending=True)
    )
    if kinds.is_empty():
        return None
    best, *others = kinds.iter_rows(named=True)
    if inner := next((kind for kind in others if _is_batch_bar(kind, best)), None):
        best, others = inner, []
    of_best = drawn.filter(pl.col("total") == best["total"])
    interrupted = _is_interrupted_evenly(of_best)
    takes_turns = of_best["row"].search_sorted(validations["row"]).n_unique() >= _LEAST_VALIDATIONS
    is_named = best["rank"] or takes_turns
    if not (is_named or _is_training_job(texts["text"], best, interrupted=interrupted)):
        return None
    chosen, whole_run = [best], interrupted and not best["rank"]
    if whole_run:  # Each launch has one training bar, and those of a sweep differ in length.
        chosen += [kind for kind in others if 2 * kind["longest_s"] >= best["longest_s"]]
    for kind in others:  # The same loop over other data, before or after.
        alike = best["rank"] and (kind["rank"], kind["word"]) == (best["rank"], best["word"])
        if alike and all(kind["last"] < c["first"] or c["last"] < kind["first"] for c in chosen):
            chosen.append(kind)
    totals = sorted(kind["total"] for kind in chosen)
    ends = "|".join(f"/{total}" if total else r"it|/\?" for total in totals)
    patterns = {
        "step": rf"\b([0-9]+)(?:{ends}){bars.TIMER}",
        "total": bars.TOTAL,
        "elapsed": bars.ELAPSED,
    }
    own = drawn.filter(pl.col("total").is_in(totals))
    if texts["text"].str.contains(patterns["step"]).sum() > own.height:
        patterns["skip"] = rf"{bars.EVALUATION_LABEL}|{bars.OTHER_LABEL}"
    return Bar(patterns, own, labelled=best["rank"] > 0, whole_run=whole_run)


def _is_batch_bar(kind: BarGroup, outer: BarGroup) -> bool:
    """Returns whether this is a training bar that runs inside a bar of epochs."""
    of_epochs = (outer["word"] or "").lower().startswith("epoch") and kind["total"] > outer["total"]
    inside = outer["first"] < kind["first"] < outer["last"]
    return bool(of_epochs and inside and kind["rank"] and kind["word"] != outer["word"])


def _is_interrupted_evenly(drawn: pl.DataFrame) -> bool:
    """Returns whether a bar is redrawn at regular intervals.

    A bar is wiped and drawn again for each loss that its loop prints to the other stream.
    """
    running = pl.col("count").is_between(1, pl.col("total") - 1)
    gaps = drawn.filter(running & TEXT.eq(TEXT.shift()))["count"].diff()
    gaps = gaps.filter(gaps > 0)
    usual = gaps.mode().min()
    return len(gaps) >= 2 and usual != 1 and (gaps == usual).sum() >= 0.8 * len(gaps)


def _is_training_job(lines: pl.Series, bar: BarGroup, *, interrupted: bool) -> bool:
    """Returns whether a job whose longest bar has no label is a training job."""
    seconds, has_loss = bar["seconds"], lines.str.contains(_LOSS)
    if seconds < _LONG_BAR_S and has_loss.sum() > 3 and has_loss.arg_true()[0] > bar["last"]:
        return False  # It loaded the data for a loop that draws no bar.
    losses = lines.filter(has_loss)
    if (~losses.str.contains(r"(?i)(?:val\w*|test|dev).?loss")).sum() > 1 or (
        losses.str.contains("(?i)train|epoch").any()
    ):
        return True
    if seconds >= _LONG_BAR_S and lines.str.contains(r"(?i)^\W*epoch\W{1,3}[0-9]").sum() > 1:
        return True
    has_trainer_signs = (
        lines.str.contains(_TRAINER).any() and not lines.str.contains(_INFERENCE).any()
    )
    return interrupted or (has_trainer_signs and seconds >= _LONG_BAR_S)
