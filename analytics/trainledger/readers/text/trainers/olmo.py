"""The console output of OLMo and OLMo-core."""

import polars as pl

from trainledger.readers.text.grammar import (
    SECONDS,
    STEP,
    TEXT,
    Grammar,
    Rule,
    StepLines,
    checkpoint_folder,
    count,
)
from trainledger.records import Ending, Event


def _grouped(name: str) -> pl.Expr:
    """OLMo prints large values with thousands commas, and the largest with a letter."""
    spelt = TEXT.str.extract(
        rf"(?:{name})=(-?[0-9][0-9,]*(?:\.[0-9]+)?(?:[eE][-+][0-9]+|[BTPE])?|nan|-?inf)"
    )
    plain = spelt.str.replace("E$", "e18").str.replace_many(
        {",": "", "B": "e9", "T": "e12", "P": "e15"}
    )
    return plain.cast(pl.Float64, strict=False)


OLMO = Grammar(
    name="olmo",
    banners=("olmo.train", "olmo_core.train", "CLI environment prepared"),
    steps=StepLines(
        literals=("[step=", "train/CrossEntropyLoss=", "train/CE loss=", "optim/total"),
        pattern=r"\[step=([0-9]+)/[0-9?]+[,\]]",
        total=count(r"\[step=[0-9]+/([0-9]+)"),
        fields={
            "loss": _grouped("train/CrossEntropyLoss|train/CE loss"),
            "grad_norm": _grouped("optim/total[ _]grad[ _]norm"),
        },
        trailing=True,
    ),
    rules=(
        Rule("CLI environment prepared", Event.LAUNCH),
        Rule("Building model...", Event.LAUNCH),
        Rule(
            "Loading checkpoint from ",
            Event.RESTORE_START,
            rf"from '?(?P<value>[^\s']+?(?=/step\d|'|\.\.\.))(?:/step{STEP})?",
        ),
        Rule("Checkpoint successfully loaded", Event.RESTORE_END),
        Rule("Will resume training from step", Event.RESTORE_END, rf"step {STEP}"),
        Rule("Starting training...", Event.TRAIN_START),
        Rule("Dry-run complete", Event.TRAIN_START),
        Rule("checkpoint...", Event.SAVE_START, r"Saving (?!pre-train)[\w ]*checkpoint\.\.\."),
        Rule(
            "Saving checkpoint for step ",
            Event.SAVE_START,
            rf"step {STEP} to '(?P<folder>\S+)/step",
            more=checkpoint_folder,
        ),
        Rule(
            "heckpoint saved to ",
            Event.SAVE_END,
            rf" to (?P<folder>\S+)/step(?!0\b){STEP}",
            more=checkpoint_folder,
        ),
        Rule(
            "heckpoint saved to ",
            Event.ALIVE,
            r" to (?P<folder>\S+)/step0\b",
            more=checkpoint_folder,
        ),
        Rule("Checkpoint saved", Event.SAVE_END, r"Checkpoint saved\s*$"),
        Rule(" saved successfully", Event.SAVE_END, rf"Checkpoint for step {STEP}"),
        Rule("Running evaluation for ", Event.WORK_END, name="evaluation"),
        Rule(
            " evals in ", Event.WORK_END, rf"Finished .* evals in {SECONDS} seconds", "evaluation"
        ),
        Rule(" evals...", Event.WORK_START, r"Running .* evals", "evaluation"),
        Rule("Run canceled", Event.END, name=Ending.CLEAN_EXIT),
        Rule("Training complete", Event.END, r"Training complete\s*$", Ending.COMPLETED),
    ),
)
