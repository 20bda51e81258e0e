import json

from tests.wording import warnings_of


def logged(step, elapsed, **fields):
    return {"current_steps": step, "total_steps": 40, "elapsed_time": elapsed} | fields


def test_real_trainer_state_and_trainer_log_agree(read, shared):
    state = read(shared("traces/huggingface/trainer_state.json").read_bytes())
    log = read(shared("traces/huggingface/trainer_log.jsonl").read_bytes())
    assert (state.source.format, log.source.format) == ("trainer-state", "llama-factory")
    assert state["steps"].select("step", "loss").equals(log["steps"].select("step", "loss"))
    assert state["steps"]["time"].is_null().all()
    assert log["steps"].select("step", "time").row(-1) == (2178, 857_595)


def test_a_checkpoints_state_is_not_a_finished_run(read):
    history = [{"step": 5, "loss": 2.0}, {"step": 5, "eval_loss": 9.0}, {"step": 10, "loss": 1e999}]
    reading = read(json.dumps({"global_step": 10, "log_history": history, "max_steps": 40}))
    assert reading["steps"].select("step", "loss").rows() == [(5, 2.0), (10, float("inf"))]
    assert reading["events"].select("name", "value").rows() == [("last_step", "40")]


def test_an_evaluation_runs_from_its_steps_record_to_its_own(read):
    reading = read(
        [
            logged(10, "0:01:40", loss=2.0, eval_loss=None),
            logged(10, "0:02:10", loss=None, eval_loss=3.0),
            logged(20, "1 day, 0:00:00", loss=1.0),
        ]
    )
    assert reading["steps"].select("step", "time").rows() == [(10, 100), (20, 86_400)]
    assert reading["events"].select("kind", "time").rows()[-2:] == [
        ("work_start", 100),
        ("work_end", 130),
    ]


def test_a_clock_that_starts_again_gives_no_wall(read):
    elapsed = {10: "0:01:40", 20: "0:03:20", 30: "0:01:40"}
    reading = read([logged(step, time, loss=2.0) for step, time in elapsed.items()])
    assert reading["events"].filter(kind="launch")["line"].to_list() == [1, 3]
    assert reading["steps"]["time"].is_null().all()
    assert "goodput are unknown" in warnings_of(reading.source)[0]
