"""What every job shares: the time that its work takes, its faults, and the record of true times.

The jobs run in the trainers' own environment, so nothing in this folder imports Trainledger.
"""

import os
import random
import signal
import time
from pathlib import Path

STEPS = 240
STEP_S = 0.8
SAVE_S = 2.0
EVALUATION_BATCHES = 4
HANG_S = 25

TRUTH = Path(os.environ["TRUTH"])
FAULTS = os.environ["FAULTS"].split()
"""One for each attempt but the last, such as `SIGKILL@73`."""


def record(event: str, step: int) -> None:
    """Notes that something has just finished. It began when the event before it finished."""
    if os.environ.get("RANK", "0") == "0":
        with TRUTH.open("a") as file:
            file.write(f"{time.time():.3f},{event},{step}\n")


def compute(step: int) -> None:
    """Stands in for the accelerator's work in a training step, and fails if it is time to."""
    time.sleep(STEP_S * random.Random(step).uniform(0.95, 1.05))
    attempt = TRUTH.read_text().count(",ready,")
    is_last_rank = int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1
    if attempt <= len(FAULTS) and is_last_rank:
        kind, at_step = FAULTS[attempt - 1].split("@")
        if step == int(at_step):
            _fail(kind)


def evaluate_batch() -> None:
    time.sleep(STEP_S)


def write_checkpoint(share: float = 1.0) -> None:
    time.sleep(SAVE_S * share)


def _fail(kind: str) -> None:
    job = int(os.environ["JOB_PID"])
    if kind == "SIGKILL":  # One process dies, as under the kernel's out-of-memory killer.
        os.kill(os.getpid(), signal.SIGKILL)
    elif kind == "SIGTERM":  # The whole job is told to stop, as by a scheduler.
        os.killpg(job, signal.SIGTERM)
    elif "RANK" in os.environ:  # A hang, which the other rank's timeout ends.
        time.sleep(10 * HANG_S)
    else:  # A hang, which a person ends.
        time.sleep(HANG_S)
        os.killpg(job, signal.SIGKILL)
