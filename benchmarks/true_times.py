"""Books a job from its own record of true times, with none of Trainledger's code.

Each row of the record says that something has just finished, so it holds the time since the row
before. The benchmark writes `launch` and `exit`. The trainer's callbacks write `ready` (with the
step that it resumes from), `step`, `evaluation` and `checkpoint`.
"""

import csv
import statistics
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

HEADER = "time,event,step\n"
WARMUP_STEPS = 5


@dataclass(frozen=True)
class Truth:
    seconds: Counter[str]
    attempts: int
    last_step: int
    lost_steps: int

    @property
    def wall_s(self) -> float:
        return self.seconds.total()

    @property
    def goodput(self) -> float:
        return self.seconds["productive"] / self.wall_s


def read_truth(file: Path) -> Truth:
    """The books of a job that ran to its end."""
    rows = list(csv.DictReader(file.read_text().splitlines()))
    events = [
        (row["event"], int(row["step"] or 0), float(row["time"]) - float(before["time"]))
        for before, row in pairwise(rows)
    ]
    pace = statistics.median(took for event, _, took in events if event == "step")
    # A step that was made twice reaches the final model only from the later time.
    kept = {step: index for index, (event, step, _) in enumerate(events) if event == "step"}
    seconds: Counter[str] = Counter()
    attempts = lost_steps = resumed_from = 0
    for index, (event, step, took) in enumerate(events):
        if event == "ready":
            attempts, resumed_from = attempts + 1, step
        overhead = "startup" if attempts == 1 else "restart_overhead"
        if event == "ready":
            seconds[overhead] += took
        elif event == "step":
            warmup = max(took - pace, 0) if step - resumed_from <= WARMUP_STEPS else 0
            seconds[overhead] += warmup
            seconds["productive" if kept[step] == index else "lost_progress"] += took - warmup
            lost_steps += kept[step] != index
        elif event in ("evaluation", "checkpoint"):
            seconds[event] += took
        else:
            seconds["idle" if index == len(events) - 1 else "restart_overhead"] += took
    return Truth(seconds, attempts, max(kept), lost_steps)
