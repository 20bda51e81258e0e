"""NeMo 2's console output."""

import re
from collections.abc import Iterator

from trainledger.readers.text.grammar import (
    NUMBER,
    SECONDS,
    STEP,
    Grammar,
    Mark,
    Rule,
    StepLines,
    checkpoint_folder,
    count,
    number,
)
from trainledger.records import Ending, Event, Setting


def _timer(found: re.Match[str]) -> Iterator[Mark]:
    yield Mark(Event.SAVE_TIMER, duration_s=float(found["seconds"]))


def _step_before(found: re.Match[str]) -> Iterator[Mark]:
    """This line alone counts from 1."""
    yield Mark(Event.SAVE_END, step=int(found["done"]) - 1)


# A checkpoint's name holds the step as the step lines number it, from 0.
_NEMO_PATH = rf"(?P<value>\S*?step={STEP}\S*|\S+)"

NEMO = Grammar(
    name="nemo",
    banners=("[NeMo I ",),
    steps=StepLines(
        literals=("Training epoch ",),
        pattern=r"Training epoch [0-9]+, iteration .*\| global_step: ([0-9]+)(?: |$)",
        total=count(r"Training epoch [0-9]+, iteration [0-9]+/([0-9]+) "),
        fields={
            "duration_s": number(rf"train_step_timing in s: ({NUMBER})"),
            "loss": number(rf"reduced_train_loss: ({NUMBER})"),
            "grad_norm": number(rf"grad_norm: ({NUMBER})"),
            "learning_rate": number(rf"\| lr: ({NUMBER})"),
            "samples": count(r"consumed_samples: ([0-9]+)(?: |$)"),
        },
    ),
    rules=(
        Rule("Experiments will be logged at ", Event.LAUNCH),
        Rule("GPU available: ", Event.LAUNCH),
        Rule(
            "All distributed processes registered",
            Event.SETTING,
            r"with (?P<value>\d+) processes",
            Setting.ACCELERATORS,
        ),
        Rule("Restoring states from the checkpoint", Event.RESTORE_START, f" at {_NEMO_PATH}"),
        Rule("Restored all states from the checkpoint", Event.RESTORE_END, f" at {_NEMO_PATH}"),
        Rule("Global Checkpoint Load", Event.RESTORE_END, rf"load_checkpoint: {SECONDS}s"),
        Rule(
            "Global Checkpoint Save",
            Event.SAVE_START,
            rf"Iteration: {STEP} .*duration: {SECONDS}s",
            more=_timer,
        ),
        Rule("Scheduled async checkpoint save", Event.SAVE_STAGED),
        Rule(
            " finalized successfully", Event.ALIVE, r"step (?P<done>\d{1,15}) ", more=_step_before
        ),
        Rule(
            "Validation: iteration",
            Event.WORK_END,
            r"(?<!checking )Validation: iteration (\d+)/\1\b",
            "evaluation",
        ),
        Rule(
            "Successfully saved checkpoint from iteration",
            Event.SAVE_END,
            rf"iteration +{STEP} to (?P<folder>\S+)/[^/\s]+",
            more=checkpoint_folder,
        ),
        Rule("`Trainer.fit` stopped: `max_", Event.END, name=Ending.COMPLETED),
        Rule("Time limit reached. Elapsed", Event.END, name=Ending.CLEAN_EXIT),
    ),
)
