"""Launches that print an error and no step. All logs are synthetic."""

import pytest

from benchmarks.reported_failures import diagnose, write_case
from trainledger.pipeline import analyze_paths
from trainledger.records import ReadOptions
from trainledger.workspace import Workspace

TYPO = "slurm_script: line 14: pyton: command not found\n"
HELPERS_ERRORS = [
    "python: can't open file '/w/report.py': [Errno 2]\n",
    "usage: report.py [-h] --out OUT\nreport.py: error: unrecognized arguments: --to\n",
]
ROW = "611|otter|{}|2026-05-04T08:10:00|2026-05-04T08:10:09|4|n[01-04]|gres/gpu=32\n"


def relaunched(folder, output, state="FAILED"):
    """Writes a job that reaches its time limit, and then one that prints only `output`."""
    write_case({"output": "", "then": "nothing", "end": 5, "state": "TIMEOUT"}, folder)
    (folder / "slurm-611.out").write_text(output)
    with (folder / "sacct.txt").open("a") as export:
        export.write(ROW.format(state))
    return folder


def causes(analysis):
    return [[incident.signature for incident in run.incidents] for run in analysis.runs]


@pytest.mark.parametrize(
    ("line", "signature"),
    [
        ("slurm_script: line 14: torchrun: command not found", "program-not-started"),
        ("In 'config': Could not find 'model/otter'", "python-arguments"),
        ("FATAL Flags parsing error: Unknown command line flag 'confg'", "python-arguments"),
        ("A process or daemon was unable to complete a TCP connection", "mpi-daemon-unreachable"),
        ("slurmstepd: error: TaskProlog failed status=1", "slurm-prolog-failed"),
    ],
)
def test_an_error_that_a_program_exits_with_needs_no_scheduler_row(tmp_path, line, signature):
    (tmp_path / "slurm-611.out").write_text(f"{line}\n")
    assert causes(analyze_paths([tmp_path], ReadOptions())) == [[signature]]


def after_training(folder, name, text):
    """Returns the incidents' causes for a job without a row, with `text` at the end of a file."""
    write_case({"output": "", "then": "nothing", "end": 5}, folder)
    (folder / "sacct.txt").unlink()
    with (folder / name).open("a") as log:
        log.write(text)
    (run,) = analyze_paths([folder], ReadOptions()).runs
    return [incident.cause for incident in run.incidents]


@pytest.mark.parametrize("name", ["slurm-610.err", "slurm-610.out"])
@pytest.mark.parametrize("error", HELPERS_ERRORS)
def test_another_programs_exit_does_not_end_a_job_that_trains(tmp_path, name, error):
    assert after_training(tmp_path / "logs", name, error) == []


@pytest.mark.parametrize("name", ["slurm-610.err", "slurm-610.out"])
@pytest.mark.parametrize("error", HELPERS_ERRORS)
def test_another_programs_exit_does_not_hide_the_trainers_crash(tmp_path, name, error):
    crash = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
    causes = after_training(tmp_path / "logs", name, f"{error}{crash}KeyError: 'text'\n")
    assert causes == ["Python error: KeyError"]


@pytest.mark.parametrize(("later", "category"), [(0, "network"), (5, "unknown")])
def test_a_retried_error_is_the_cause_only_if_nothing_follows(tmp_path, later, category):
    warning = (
        "[c10d] The IPv6 network addresses of (n01, 29500) cannot be retrieved (gai error: -2)"
    )
    case = {"steps": 0, "output": f"{warning}\n" + "loading shard\n" * later, "end": 900}
    assert diagnose(case | {"then": "nothing"}, tmp_path / "job").category == category


def test_a_failed_job_that_printed_only_an_error_is_the_next_attempt(tmp_path):
    folder = relaunched(tmp_path / "logs", TYPO)
    workspace = Workspace(tmp_path / "workspace")
    workspace.import_paths([folder], ReadOptions())
    for analysis in (analyze_paths([folder], ReadOptions()), workspace.analysis()):
        (run,) = analysis.runs
        assert [attempt.job_id for attempt in run.attempts] == ["610", "611"]
        assert (run.incidents[1].signature, run.incidents[1].category) == (
            "shell-error",
            "software",
        )


SILENT = "2026-05-04 08:10:02 INFO reading the configuration\n"


def test_a_failed_job_that_printed_no_error_is_the_next_attempt(tmp_path):
    folder = relaunched(tmp_path / "logs", SILENT)
    workspace = Workspace(tmp_path / "workspace")
    workspace.import_paths([folder], ReadOptions())
    for analysis in (analyze_paths([folder], ReadOptions()), workspace.analysis()):
        (run,) = analysis.runs
        assert [attempt.job_id for attempt in run.attempts] == ["610", "611"]
        assert run.incidents[1].cause == "Failed, with no evidence of why"


@pytest.mark.parametrize("output", [SILENT, SILENT + "ERROR: no such table\n"])
def test_a_failed_job_that_shows_no_sign_of_training_makes_no_run(tmp_path, output):
    folder = relaunched(tmp_path / "logs", output)
    export = folder / "sacct.txt"
    export.write_text(export.read_text().replace("611|otter", "611|backup"))
    (run,) = analyze_paths([folder], ReadOptions()).runs
    assert [attempt.job_id for attempt in run.attempts] == ["610"]


def test_a_failed_distributed_launch_needs_no_error(tmp_path):
    case = {"steps": 0, "output": "", "then": "nothing", "end": 20}
    assert diagnose(case, tmp_path / "job").cause == "Failed, with no evidence of why"


@pytest.mark.parametrize(
    "line",
    [
        "prterun detected that one or more processes exited with non-zero status,",
        "=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES",
        "n03.example.org: rank 16 exited with code 1",
        "pdsh@n01: n02: ssh exited with exit code 1",
    ],
)
def test_a_launchers_report_of_failure_needs_no_scheduler_row(tmp_path, line):
    (tmp_path / "train.log").write_text(f"{line}\n")
    assert causes(analyze_paths([tmp_path], ReadOptions())) == [[None]]


@pytest.mark.parametrize("state", ["COMPLETED", "RUNNING"])
def test_an_error_that_the_job_survived_makes_no_attempt(tmp_path, state):
    (run,) = analyze_paths([relaunched(tmp_path / "logs", TYPO, state)], ReadOptions()).runs
    assert len(run.attempts) == 1


@pytest.mark.parametrize(
    "case",
    [
        {"steps": 30, "output": TYPO, "end": 20},
        {"steps": 0, "output": TYPO, "end": 900},
        {"steps": 0, "output": TYPO + "loading shard\n" * 5, "end": 20},
    ],
)
def test_a_shell_error_is_no_cause_if_the_job_went_on(tmp_path, case):
    assert diagnose(case | {"then": "nothing"}, tmp_path / "job").category == "unknown"
