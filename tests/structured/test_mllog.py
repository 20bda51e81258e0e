import json
from datetime import UTC, datetime

from tests.wording import warnings_of
from trainledger import pipeline
from trainledger.readers import read_paths


def line(seconds, key, value=None, **metadata):
    entry = {"time_ms": 1000 * (1_800_000_000 + seconds), "key": key, "value": value}
    return f"0: :::MLLOG {json.dumps(entry | {'metadata': metadata})}\n"


def trial(start, status):
    return [
        line(start, "init_start"),
        line(start + 1, "init_start"),
        line(start + 2, "global_batch_size", 8),
        line(start + 10, "run_start"),
        line(start + 50, "eval_start", samples_count=80),
        line(start + 55, "eval_stop", samples_count=80),
        line(start + 95, "run_stop", samples_count=160, status=status),
    ]


def test_a_real_result_has_its_training_steps_and_not_its_validation_steps(read, shared):
    reading = read(shared("traces/mlperf/llama31-405b-5120-gpus.txt").read_bytes())
    assert (reading.source.format, reading.source.rejected) == ("mllog", 0)
    assert reading["steps"]["step"].to_list() == list(range(270))
    assert reading["events"]["time"].is_sorted()
    assert reading["events"].select("kind", "name").row(-1) == ("end", "completed")


def test_each_trial_is_one_launch_whatever_the_order_of_lines(read):
    reading = read("".join(reversed(trial(0, "aborted") + trial(200, "success"))))
    assert reading["steps"]["step"].to_list() == [10, 20, 10, 20]
    assert reading["events"].filter(kind="launch").height == 2
    assert reading["events"].filter(kind="end")["name"].to_list() == ["clean_exit", "completed"]


def test_epochs_stand_in_for_steps_with_a_warning(read):
    reading = read(line(0, "run_start") + line(9, "epoch_stop") + line(18, "epoch_stop"))
    assert reading["steps"]["step"].to_list() == [1, 2]
    assert "each epoch counts as one step" in warnings_of(reading.source)[0]


def test_errors_between_records_are_kept_and_torn_records_counted(read):
    error = "OSError: [Errno 28] No space left on device\n"
    reading = read("".join(trial(0, "success")[:5]) + error + line(60, "eval_stop")[:40])
    assert reading["signals"]["line"].to_list() == [6]
    assert reading.source.rejected == 1


def test_an_uncaught_exception_ends_an_unfinished_trial(read):
    crash = 'Traceback (most recent call last):\n  File "t.py", line 1, in <module>\nKeyError: 1\n'
    unfinished = "".join(trial(0, "success")[:-1])
    reading = read(unfinished + crash)
    assert reading["events"].filter(kind="end").select("line", "name").rows() == [(9, "crashed")]
    assert reading["signals"]["uncaught"].to_list() == [True]
    assert (
        read(unfinished + f"Exception ignored in: <x>\n{crash}")["events"]
        .filter(kind="end")
        .is_empty()
    )


def test_each_job_keeps_its_own_errors_whatever_their_zone(tmp_path):
    for job, start in ((7001, 0), (7002, 90_000)):
        began = datetime.fromtimestamp(1_800_000_000 + start - 5 * 3600, UTC)
        errors = f"wandb: Run data is saved locally in wandb/run-{began:%Y%m%d_%H%M%S}-a\n"
        (tmp_path / f"bench.sh.o{job}").write_text("".join(trial(start, "success")[:3]))
        (tmp_path / f"bench.sh.e{job}").write_text(f"{errors}Segmentation fault\n")
    runs = pipeline.analyze(read_paths([tmp_path])).runs
    attempts = [attempt for run in runs for attempt in run.attempts]
    assert [(each.job_id, each.end - each.launch) for each in attempts] == [
        ("7001", 2),
        ("7002", 2),
    ]


def test_loading_data_after_the_clock_starts_is_start_up(read):
    lines = trial(0, "success")
    lines.insert(4, line(30, "epoch_start"))
    [start] = read("".join(lines))["events"].filter(kind="train_start")["time"]
    assert start == 1_800_000_030
