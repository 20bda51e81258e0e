"""Structured logs through to the ledger, against figures worked out beforehand."""

import json
import shutil

import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar

from trainledger.pipeline import analyze_paths
from trainledger.recorder import Recorder
from trainledger.records import ReadOptions

T = 1_800_000_000.0


def only_run(*paths):
    [run] = analyze_paths(paths, ReadOptions()).runs
    return run


def booked(totals):
    seconds = {**totals.seconds, **totals.phases}
    return {k: round(v, 1) for k, v in seconds.items() if v > 0.05 and k != "restart_overhead"}


class Loop:
    """A training loop of 10 s steps, on a clock of its own."""

    def __init__(self, path, launch=0, **settings):
        self.now = T + launch
        self.record = Recorder(path, run="r", last_step=100, _clock=lambda: self.now, **settings)

    def train(self, first, last):
        for step in range(first, last + 1):
            self.now += 10
            self.record.step(step, loss=2.0)


def test_an_island_that_fails_and_rejoins_costs_its_share(tmp_path):
    big = Loop(tmp_path / "a", lane="a", accelerators=24)
    small = Loop(tmp_path / "b", lane="b", accelerators=8)
    for island, last in ((big, 100), (small, 40)):
        island.record.begin()
        island.train(1, last)
    big.record.end()
    small.record.end("crashed")
    small = Loop(tmp_path / "b", launch=560, lane="b", accelerators=8)
    with small.record.rejoining(60):
        small.now += 40
    small.record.begin(60)
    small.train(61, 100)
    small.record.end()
    run = only_run(tmp_path)
    assert (run.lanes, run.accelerators, len(run.failures)) == (("a", "b"), 32, 1)
    assert booked(run.totals()) == {"productive": 950, "wait": 40, "restore": 10}


@pytest.mark.parametrize(
    ("planned", "expected"),
    [(False, {"productive": 950, "wait": 50}), (True, {"productive": 1000})],
)
def test_a_resize_is_a_loss_unless_planned(tmp_path, planned, expected):
    loop = Loop(tmp_path / "r", accelerators=32)
    loop.record.begin()
    for size, first, last in ((None, 1, 40), (24, 41, 60), (32, 61, 100)):
        if size:
            loop.record.resize(size, planned=planned)
        loop.train(first, last)
    loop.record.end()
    assert booked(only_run(tmp_path).totals()) == expected


def test_event_files_in_folders_of_their_own_chain_into_a_run(tmp_path):
    for name, opened, first, last in (("b", 0, 1, 70), ("a", 1000, 51, 100)):
        (tmp_path / name).mkdir()
        writer = RecordWriter(str(tmp_path / name / "events"))
        writer.write(Event(wall_time=T + opened, file_version="brain.Event:2").SerializeToString())
        for step in range(first, last + 1):
            time = T + opened + 60 + 10 * (step - first + 1)
            event = Event(wall_time=time, step=step, summary=scalar("loss", 2.0))
            writer.write(event.SerializeToString())
        writer.close()
    run = only_run(tmp_path)
    seconds = run.totals().seconds
    assert (len(run.attempts), run.lost_steps) == (2, 20)
    assert [seconds[a] for a in ("productive", "lost_progress", "restart_overhead")] == [
        pytest.approx(1000),
        pytest.approx(200),
        pytest.approx(300),
    ]


def test_a_hugging_face_output_folder_is_one_attempt(tmp_path, shared):
    for name in ("trainer_log.jsonl", "trainer_state.json"):
        shutil.copyfile(shared(f"traces/huggingface/{name}"), tmp_path / name)
    state = json.loads((tmp_path / "trainer_state.json").read_text())
    for step in (500, 1000):
        earlier = state | {"global_step": step, "log_history": state["log_history"][: step // 5]}
        (tmp_path / f"checkpoint-{step}").mkdir()
        path = tmp_path / f"checkpoint-{step}" / "trainer_state.json"
        path.write_text(json.dumps(earlier, indent=2))
    run = only_run(tmp_path)
    assert (len(run.attempts), run.lost_steps, run.completed) == (1, 0, True)
    assert run.totals().wall_s == 857_595
