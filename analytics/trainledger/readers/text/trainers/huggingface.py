"""The Hugging Face Trainer's console: a progress bar, and loss dicts with no step or time."""

import re
from collections.abc import Iterator

import polars as pl

from trainledger.readers.text.grammar import (
    NUMBER,
    STEP,
    Grammar,
    Mark,
    Rule,
    StepLines,
    checkpoint_folder,
    count,
    number,
    seconds_in,
    setting,
)
from trainledger.records import Ending, Event, Setting

LOSS_DICT = "{'loss': "

# A bar with a description, such as "Loading checkpoint shards:", is never the Trainer's.
BAR = r"(?:^|[0-9\]]: |\]:|[ZFP] ) *[0-9]+%\|[^|]*\| *"
BAR_TOTAL = r"\| *[0-9]+/([0-9]+) \["
BAR_ELAPSED = r"\| *[0-9]+/[0-9]+ \[([0-9:]+)"


def _entry(key: str) -> pl.Expr:
    return number(rf"\{{'loss': (?:[^}}]*'{key}': )'?({NUMBER})")


def _last_step(found: re.Match[str]) -> Iterator[Mark]:
    yield setting(Setting.LAST_STEP, found["total"].replace(",", ""))


HUGGING_FACE = Grammar(
    name="huggingface",
    banners=(LOSS_DICT, "***** Running training *****"),
    steps=StepLines(
        literals=("%|", LOSS_DICT),
        pattern=BAR + r"([0-9]+)/[0-9]+ \[[0-9:]+[<,\]]",
        total=count(BAR_TOTAL),
        fields={
            "elapsed_s": seconds_in(BAR_ELAPSED),
            "loss": number(rf"\{{'loss': '?({NUMBER})"),
            "grad_norm": _entry("grad_norm"),
            "learning_rate": _entry("learning_rate"),
        },
        trailing=True,
        bars=True,
    ),
    rules=(
        Rule("***** Running training *****", Event.LAUNCH),
        Rule("Total optimization steps", Event.ALIVE, r"= (?P<total>\d[\d,]*)", more=_last_step),
        Rule("Continuing training from global step", Event.RESTORE_END, rf"step {STEP}"),
        Rule(
            "Saving model checkpoint to ",
            Event.SAVE_START,
            rf" to (?P<folder>\S+)/(?:tmp-)?checkpoint-{STEP}",
            more=checkpoint_folder,
        ),
        Rule(" is about to be saved!", Event.SAVE_START, rf"global_step{STEP}"),
        Rule(
            "{'eval_",
            Event.WORK_END,
            r"_runtime': '?(?P<seconds>\d{1,9}(?:\.\d+)?)['},]",
            "evaluation",
        ),
        Rule("{'train_runtime': ", Event.END, name=Ending.COMPLETED),
        Rule("Training completed. Do not forget", Event.END, name=Ending.COMPLETED),
    ),
)
