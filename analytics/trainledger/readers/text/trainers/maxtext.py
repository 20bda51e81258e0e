"""MaxText's console output."""

import re
from collections.abc import Iterator

from trainledger.readers.text.grammar import (
    NUMBER,
    STEP,
    Grammar,
    Mark,
    Rule,
    StepLines,
    number,
    setting,
)
from trainledger.records import Ending, Event, Setting


def _from_zero(found: re.Match[str]) -> Iterator[Mark]:
    yield setting(Setting.LAST_STEP, int(found["steps"]) - 1)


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
