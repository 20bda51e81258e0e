"""Files of one job that keep different clocks or number steps differently. All are synthetic."""

from datetime import datetime, timedelta

import pytest

from tests.ledger.building import spent
from trainledger.pipeline import analyze_paths
from trainledger.views.notices import of_analysis

HOUR = 3600


def at(seconds, pattern="%Y-%m-%dT%H:%M:%S"):
    return (datetime(2026, 3, 2, 8) + timedelta(seconds=seconds)).strftime(pattern)


def loss(step):
    return 2 + 1 / step + step * 7 % 5 / 10


def training(start=0, first=1):
    """Starts for 60 s, then takes 40 steps of 10 s."""
    return [
        f"[{at(start)}] using world size: 8, data-parallel size: 8",
        "  save ........ /ckpt/a",
        f"[before the start of training step] datetime: {at(start + 60)}",
        *(
            f" [{at(start + 70 + 10 * n)}] iteration {step}/ 900 | elapsed time per iteration "
            f"(ms): 10000.0 | lm loss: {loss(step):.6E} |"
            for n, step in enumerate(range(first, first + 40))
        ),
    ]


def kill(seconds, job=7):
    return (
        f"slurmstepd: error: *** JOB {job} ON n1 CANCELLED AT {at(seconds)} DUE TO TIME LIMIT ***"
    )


def sacct(start, end):
    return ["JobID|JobName|State|Start|End", f"7|a|TIMEOUT|{at(start)}|{at(end)}"]


@pytest.fixture
def booked(tmp_path):
    def book(files):
        for name, lines in files.items():
            (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        analysis = analyze_paths([tmp_path])
        (run,) = analysis.runs
        return run, " ".join(of_analysis(analysis))

    return book


CLEAN = {"startup": 60, "productive": 400, "detect": 5}


@pytest.mark.parametrize("stream", ["slurm-7.out", "slurm-7.err"])
def test_one_kill_whole_hours_late_is_no_hang_but_unknown(booked, stream):
    files = {"slurm-7.out": training()}
    files.setdefault(stream, []).append(kill(465 + 2 * HOUR))
    run, warnings = booked(files)
    assert spent(run) == CLEAN | {"unknown": 2 * HOUR}
    assert run.incidents[0].planned
    assert "would look the same" in warnings


def test_kills_that_agree_on_a_zone_are_moved_and_still_show_a_hang(booked):
    run, warnings = booked(
        {
            f"slurm-{job}.out": [*training(1000 * job, 1 + 40 * job), kill(end + 9 * HOUR, job)]
            for job, end in enumerate((465, 1465, 2460 + 1000))
        }
    )
    assert spent(run) == {
        "startup": 60,
        "productive": 1200,
        "initialise": 120,
        "detect": 1010,
        "wait": 1070,
    }
    assert [incident.planned for incident in run.incidents] == [True, True, False]
    assert "moved by -09:00" in warnings
    assert "would look the same" not in warnings


def test_a_kill_on_time_shows_that_a_later_one_ended_a_hang(booked):
    first, second = [*training(), kill(465)], [*training(1000, 41), kill(1465 + HOUR, 8)]
    run, _ = booked({"slurm-7.out": first, "slurm-8.out": second})
    assert spent(run)["detect"] == HOUR + 10


@pytest.mark.parametrize(("zone", "hang"), [(2 * HOUR, 0), (0, 2 * HOUR), (HOUR, 1000)])
def test_the_launchers_answer_to_a_kill_tells_a_zone_from_a_hang(booked, zone, hang):
    answer = f"[{at(465 + hang)}] [WARNING] Received Signals.SIGTERM death signal"
    run, _ = booked({"slurm-7.out": [*training(), kill(465 + hang + zone), answer]})
    assert spent(run) == CLEAN | {"detect": 5 + hang}


@pytest.mark.parametrize(("zone", "hang"), [(2 * HOUR, 0), (0, 2 * HOUR), (-8 * HOUR, 0)])
def test_an_export_tells_a_zone_from_a_hang(booked, zone, hang):
    end = 465 + hang + zone
    run, _ = booked({"slurm-7.out": [*training(), kill(end)], "sacct.txt": sacct(zone, end)})
    assert spent(run) == CLEAN | {"detect": 5 + hang}


@pytest.mark.parametrize(("zone", "hang"), [(2 * HOUR, 0), (0, 2 * HOUR), (-8 * HOUR, 1000)])
def test_a_scripts_start_without_a_zone_shows_the_hosts_clock(booked, zone, hang):
    script = f"Job started at {at(zone - 10)}"
    run, _ = booked({"slurm-7.out": [script, *training(), kill(465 + hang + zone)]})
    assert spent(run) == CLEAN | {"startup": 70, "detect": 5 + hang}


@pytest.mark.parametrize(
    ("before", "account"),
    [
        ([f"Job started at {at(-3 * HOUR - 10)}", "copying data"], "startup"),
        (
            [
                f"Job started at {at(-3 * HOUR - 60)}",
                "srun: error: Node failure on n1",
                f"Job started at {at(-10)}",
            ],
            "wait",
        ),
    ],
)
def test_a_trainer_that_starts_hours_late_shows_no_zone(booked, before, account):
    run, _ = booked({"slurm-7.out": [*before, *training(), kill(465)]})
    assert spent(run)["detect"] == 5 and spent(run)[account] >= 3 * HOUR


def test_a_kill_in_a_zone_behind_the_trainers(booked):
    run, _ = booked({"slurm-7.out": [*training(), kill(465 - 8 * HOUR)]})
    assert (spent(run), run.attempts[0].ending) == (CLEAN, "time_limit")


def test_a_trainer_in_utc_between_a_script_and_a_kill_in_local_time(booked):
    failed = f"[{at(465)}] [ERROR] failed (exitcode: -15) local_rank: 0"
    script = at(HOUR, "%a %b %d %H:%M:%S CET %Y")
    run, _ = booked(
        {"slurm-7.out": [script, *training()], "slurm-7.err": [kill(465 + HOUR), failed]}
    )
    assert spent(run) == CLEAN


def test_elapsed_time_is_said_to_lack_a_date_only_if_no_export_gives_one(booked):
    bars = [f"{n}%|#| {n}/40 [{n // 6:02}:{n % 6}0<09:00, 10.0s/it]" for n in range(41)]
    log = {"slurm-7.out": ["***** Running training *****", *bars]}
    assert "nothing gives a date" in booked(log)[1]
    run, warnings = booked(log | {"sacct.txt": sacct(0, 465)})
    assert run.totals().wall_s == 465
    assert "nothing gives a date" not in warnings


@pytest.mark.parametrize("columns", ["step,timestamp,loss", "step,loss", "step,timestamp,lr"])
@pytest.mark.parametrize("shift", [-1, 0])
def test_an_export_that_counts_from_zero_takes_the_logs_numbers(booked, columns, shift):
    rows = [
        {"step": n + shift, "timestamp": at(60 + 10 * n), "loss": loss(n), "lr": 0.1}
        for n in range(1, 41)
    ]
    export = [columns, *(",".join(str(row[name]) for name in columns.split(",")) for row in rows)]
    run, warnings = booked({"slurm-7.out": [*training(), kill(465)], "metrics.csv": export})
    assert (spent(run), len(run.attempts), run.first_step, run.last_step) == (CLEAN, 1, 1, 40)
    assert ("one lower" in warnings) == bool(shift)
