"""NeMo, OLMo and MaxText."""

import re
from collections.abc import Iterator

import polars as pl

from trainledger.readers.text.grammar import (
    NUMBER,
    SECONDS,
    STEP,
    TEXT,
    Grammar,
    Mark,
    Rule,
    StepLines,
    count,
    number,
    setting,
)
from trainledger.records import Ending, Event, Setting


def _folder(found: re.Match[str]) -> Iterator[Mark]:
    yield setting(Setting.CHECKPOINT_DIR, found["folder"])


def _timer(found: re.Match[str]) -> Iterator[Mark]:
    yield Mark(Event.SAVE_TIMER, duration_s=float(found["seconds"]))


def _from_zero(found: re.Match[str]) -> Iterator[Mark]:
    yield setting(Setting.LAST_STEP, int(found["steps"]) - 1)


def _step_before(found: re.Match[str]) -> Iterator[Mark]:
    """This line alone counts from 1."""
    yield Mark(Event.SAVE_END, step=int(found["done"]) - 1)


def _grouped(name: str) -> pl.Expr:
    """OLMo prints large values with thousands commas, and the largest with a letter."""
    spelt = TEXT.str.extract(
        rf"(?:{name})=(-?[0-9][0-9,]*(?:\.[0-9]+)?(?:[eE][-+][0-9]+|[BTPE])?|nan|-?inf)"
    )
    plain = spelt.str.replace("E$", "e18").str.replace_many(
        {",": "", "B": "e9", "T": "e12", "P": "e15"}
    )
    return plain.cast(pl.Float64, strict=False)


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
            more=_folder,
        ),
        Rule("`Trainer.fit` stopped: `max_", Event.END, name=Ending.COMPLETED),
        Rule("Time limit reached. Elapsed", Event.END, name=Ending.CLEAN_EXIT),
    ),
)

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
            more=_folder,
        ),
        Rule(
            "heckpoint saved to ",
            Event.SAVE_END,
            rf" to (?P<folder>\S+)/step(?!0\b){STEP}",
            more=_folder,
        ),
        Rule("heckpoint saved to ", Event.ALIVE, r" to (?P<folder>\S+)/step0\b", more=_folder),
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

MAXTEXT = Grammar(
    name="maxtext",
    banners=("System Information: Jax Version",),
    steps=StepLines(
        literals=("completed step: ", "deactivation step: "),
        pattern=r"completed (?:profiler \S+ )?step: ([0-9]+), (?:seconds|total_weights): ",
        fields={
            "duration_s": number(rf", seconds: ({NUMBER}),"),
            "loss": number(rf", loss: ({NUMBER})"),
        },
    ),
    rules=(
        Rule("Updating keys from env and command line", Event.LAUNCH),
        Rule("System Information: Jax Version", Event.LAUNCH),
        *(
            Rule(f"Config param {name}: ", Event.SETTING, rf"{name}: (?P<value>\S+)", means)
            for name, means in (
                ("checkpoint_dir", Setting.CHECKPOINT_DIR),
                ("run_name", Setting.RUN_NAME),
            )
        ),
        Rule("Config param steps: ", Event.ALIVE, r"steps: (?P<steps>\d{1,15})", more=_from_zero),
        Rule("Num_devices: ", Event.SETTING, r"devices: (?P<value>\d+),", Setting.ACCELERATORS),
        Rule("restoring from this run's directory", Event.RESTORE_START, rf"step\s+{STEP}"),
        Rule("No existing checkpoints found", Event.FRESH_START),
        Rule("to finish before starting checkpoint", Event.SAVE_START, rf"for step {STEP}"),
        # Nothing says when a background save is on disk, so it counts once it is staged.
        Rule("Started an asynchronous checkpoint save", Event.SAVE_END, rf"step {STEP}"),
        Rule("aved a checkpoint at step", Event.SAVE_END, rf"step {STEP}"),
        Rule("Completed eval after train step", Event.WORK_END, name="evaluation"),
        Rule("verage loss after step", Event.WORK_END, name="evaluation"),
        *(
            Rule("Training stopped: ", Event.END, f"stopped: (?:{why})", ending)
            for why, ending in (
                ("Job is preempted|Job received termination", Ending.PREEMPTED),
                ("Target loss", Ending.COMPLETED),
                ("You may have run out", Ending.CLEAN_EXIT),
                ("Checkpointing failed|`next", Ending.CRASHED),
            )
        ),
        Rule("Aborting training due to", Event.END, name=Ending.CRASHED),
    ),
)
