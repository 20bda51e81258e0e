"""What a small change costs in a large workspace, beside its cost in an empty one. All synthetic.

Usage: python -m benchmarks changes [RUNS]

It takes the workspace of `pages`: 10M steps, 2M jobs and 10,000 incidents in ten runs. With a
number it then takes a year of that many runs, from `many_runs`, and compares the two. The log is
imported by the command. The corrections are made in a process that has the workspace open, as the
server has. Each change is timed until that process has the run and the list of runs to draw.
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import bench_pages, many_runs
from benchmarks.harness import Measured, report
from trainledger import processes
from trainledger.ledger.binding import anchoring
from trainledger.views.run import run_list
from trainledger.workspace import Workspace

REPEATS = 3


def load_as_a_page(workspace: Workspace, run: str) -> None:
    found = workspace.analysis().run(run)
    _ = found.incidents, found.entries, found.steps, run_list.listing(workspace)


def correction_s(workspace: Workspace, run_id: str, kind: str, attempt: int, **fields) -> float:
    """Returns the CPU time of a correction, which is then undone."""
    about = anchoring(workspace.analysis().run(run_id), attempt)
    began = time.process_time()
    made = workspace.correct(kind=kind, author="Benchmark", **about, **fields)
    load_as_a_page(workspace, run_id)
    seconds = time.process_time() - began
    workspace.undo(made.id)
    workspace.analysis()
    return seconds


def costs(home: Path) -> dict[str, float]:
    """Returns medians, and leaves the workspace as it was."""
    workspace, found = Workspace(home), defaultdict(list)
    run_list.listing(workspace)
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            log = bench_pages.write_small_log(Path(folder))
            imported = bench_pages.import_synthetic(log, home)
        try:
            began = time.process_time()
            load_as_a_page(workspace, bench_pages.ADDED)
            loading_s = time.process_time() - began
            found["a small log, CPU"].append(imported.cpu_s + loading_s)
            found["a small log, wall time"].append(imported.wall_s + loading_s)
            found["a small log, memory"].append(imported.peak_mb)
            small = workspace.analysis().run(bench_pages.ADDED).id
            found["a pause, CPU"].append(correction_s(workspace, small, "pause", 0))
            found["a split, CPU"].append(correction_s(workspace, small, "split", 1))
        finally:
            workspace.delete(workspace.imports()[-1].id)
    return {name: statistics.median(values) for name, values in found.items()}


def export_costs(home: Path) -> Measured:
    """Measures the import of an export that has grown by one job, as after a collector's poll."""
    workspace = Workspace(home)
    before = len(workspace.imports())
    try:
        with tempfile.TemporaryDirectory() as folder:
            bench_pages.import_synthetic(bench_pages.write_small_log(Path(folder)), home)
            lines = (export := Path(folder, "sacct.txt")).read_text().splitlines(keepends=True)
            for rows in (lines[:2], lines):
                export.write_text("".join(rows))
                imported = bench_pages.import_synthetic(export, home)
        return imported
    finally:
        for batch in reversed(workspace.imports()[before:]):
            workspace.delete(batch.id)


def report_export(home: Path) -> None:
    imported = export_costs(home)
    report("a longer export, CPU", imported.cpu_s, "s")
    report("a longer export, memory", imported.peak_mb, "MB")


def compare(found: dict[str, float], baseline: dict[str, float], where: str, most: float) -> None:
    for name, value in found.items():
        if name.endswith("memory"):
            report(name, value, "MB", at_most=500)
            continue
        report(name, value, "s", at_most=2)
        if name.endswith("CPU"):
            report(
                f"  against {baseline[name]:.2f} s {where}", value / baseline[name], "times", most
            )


def main(runs: int | None = None) -> None:
    processes.tune()
    with tempfile.TemporaryDirectory() as folder:
        empty = costs(Path(folder, "workspace"))
    print("10M steps in ten runs")
    compare(first := costs(home := bench_pages.build()), empty, "when empty", 1.5)
    workspace = Workspace(home)
    largest = max(workspace.analysis().runs, key=lambda run: run.outline.step_records)
    where = f"in a run of {largest.outline.step_records:,} steps, CPU"
    report(f"a pause {where}", correction_s(workspace, largest.id, "pause", 0), "s", 2)
    cause_s = correction_s(workspace, largest.id, "cause", 0, category="software")
    report(f"a corrected cause {where}", cause_s, "s", 2)
    report_export(home)
    if runs:
        print(f"{runs:,} runs")
        compare(costs(many_runs.build(runs)), first, "in ten runs", 2)
        report_export(many_runs.build(runs))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
