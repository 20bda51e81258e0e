"""torchtitan's console output."""

import math
import re
from collections.abc import Iterator

import polars as pl

from trainledger.readers.text.grammar import (
    NUMBER,
    SECONDS,
    STEP,
    TEXT,
    Grammar,
    Hint,
    Mark,
    Rule,
    StepLines,
    number,
    setting,
)
from trainledger.records import Ending, Event, Setting


def _size(sizes: dict[str, int]) -> Iterator[Mark]:
    yield setting(Setting.ACCELERATORS, math.prod(sizes.values()))
    data = math.prod(size for axis, size in sizes.items() if axis.startswith("dp"))
    others = (f"{axis}={sizes.get(axis, 1)}" for axis in ("tp", "pp", "cp"))
    yield setting(Setting.LAYOUT, f"{' '.join(others)} dp={data}")


def _mesh(found: re.Match[str]) -> Iterator[Mark]:
    axes, sizes = re.findall(r"\w+", found["axes"]), re.findall(r"\d{1,7}", found["sizes"])
    return _size(dict(zip(axes, map(int, sizes), strict=False)))


def _degrees(found: re.Match[str]) -> Iterator[Mark]:
    # Expert parallelism reuses the accelerators of the other axes.
    pairs = re.findall(r"\b(pp|dp_replicate|dp_shard|cp|tp)=(\d{1,7})", found.string)
    return _size({axis: int(size) for axis, size in pairs})


def _loop(found: re.Match[str]) -> Iterator[Mark]:
    yield Mark(Event.TRAIN_START, step=int(found["first"]) - 1)


_LOSS = number(rf"loss: +({NUMBER})\s")
_ACTIVE = "Checkpoints will be loaded from and saved to "

TORCHTITAN = Grammar(
    name="torchtitan",
    banners=("[titan] ", "-D device mesh with ", _ACTIVE),
    steps=StepLines(
        literals=("step: ",),
        pattern=r"(?:- |\] |^)\s*step: +([0-9,]+) +loss: +\S+ +(?:grad_norm|memory):",
        fields={
            # Pipeline stages that compute no loss print a negative whole number.
            "loss": pl.when(~TEXT.str.contains(r"loss: +-[0-9]+\.0+\s")).then(_LOSS),
            "grad_norm": number(rf"grad_norm: +({NUMBER})\s"),
        },
    ),
    rules=(
        Rule("Starting job: ", Event.LAUNCH),
        Rule("Starting job: ", Event.SETTING, r'job: "?(?P<value>.*[^"\s])', Setting.RUN_NAME),
        Rule(
            "-D device mesh with ",
            Event.LAUNCH,
            r"with \[(?P<axes>.*?)\], \[(?P<sizes>.*?)\]",
            more=_mesh,
        ),
        Rule("Building device mesh with parallelism", Event.LAUNCH, "pp=", more=_degrees),
        Rule(_ACTIVE, Event.SETTING, r"saved to (?P<value>\S+)", Setting.CHECKPOINT_DIR),
        Rule("total steps ", Event.SETTING, r"total steps (?P<value>\d+) \(", Setting.LAST_STEP),
        Rule("Trainer is initialized", Event.INITIALISED),
        Rule(
            "Loading the checkpoint ",
            Event.RESTORE_START,
            rf"checkpoint (?:from (?P<value>\S+?(?=\.?\s*$|/step-\d))|at step )(?:/step-)?{STEP}?",
        ),
        Rule("Finished loading the checkpoint", Event.RESTORE_END, rf"in {SECONDS} seconds"),
        Rule("Training starts at step", Event.ALIVE, r"step (?P<first>\d{1,15})", more=_loop),
        Rule("Saving the checkpoint", Event.SAVE_START),
        Rule(" at last step, step ", Event.SAVE_START, rf", step {STEP}"),
        Rule("Finished saving the checkpoint", Event.SAVE_END, rf"in {SECONDS} seconds"),
        Rule("validate step: ", Event.WORK_END, rf"step: +{STEP}", "evaluation"),
        Rule("Training completed", Event.END, name=Ending.COMPLETED),
        Rule("Process group destroyed", Event.END, name=Ending.CLEAN_EXIT, hint=Hint.WEAK),
    ),
)
