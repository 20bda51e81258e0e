"""Whatever a record holds, a reader gives sound tables or a plain refusal."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from tests.wording import warnings_of
from trainledger.readers.formats import goodput, llama_factory, mllog, recorder, trainer_state
from trainledger.records import SCHEMAS

WORDS = ["launch", "step", "end", "resize", "0:00:10", "run_start", "run_stop", "eval_start"]
WORDS += ["train_loss", "seed", "submission_benchmark", "global_batch_size", "\ud800"]
VALUES = st.recursive(
    st.one_of(
        st.integers(0, 3),
        st.sampled_from([*WORDS, 1.8e9, 10**400, None, True]),
        st.floats(),
        st.integers(),
        st.text(max_size=3),
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["step", "loss", "samples_count"]), inner, max_size=2)
    ),
    max_leaves=3,
)
SEEDS = {
    goodput: {"job_name": "j", "step_count": 1, "step_start_time": 1.8e9},
    recorder: {"trainledger": 1, "run": "r", "time": 1.8e9, "event": "step", "step": 1},
    llama_factory: {"current_steps": 1, "elapsed_time": "0:00:05", "loss": 1},
    trainer_state: {"step": 1, "loss": 1},
    mllog: {"time_ms": 1.8e12, "key": "train_loss", "value": 1, "metadata": {"step": 1}},
}


def assert_sound(reading):
    assert reading.source.format or warnings_of(reading.source)
    for name, frame in reading.tables.items():
        assert frame.schema == SCHEMAS[name]
        assert frame["line"].is_between(1, reading.source.lines).all()
    assert not reading["steps"]["step"].has_nulls()


@pytest.mark.parametrize("module", SEEDS, ids=lambda module: module.FORMAT.name)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_json_records(read, module, data):
    seed = SEEDS[module]
    keys = st.sampled_from(list(getattr(module, "_FIELDS", seed)))
    changes = data.draw(st.lists(st.dictionaries(keys, VALUES, max_size=4), max_size=6))
    entries = [seed, *(seed | change for change in changes)]
    prefix = ":::MLLOG " if module is mllog else ""
    text = "".join(f"{prefix}{json.dumps(entry)}\n" for entry in entries)
    if module is trainer_state:
        text = json.dumps({"global_step": 1, "log_history": entries}, indent=1)
    start = data.draw(st.integers(0, len(text)))
    hole = data.draw(st.sampled_from([0, 0, 1, 20, len(text)]))
    assert_sound(read(text[:start] + text[start + hole :]))


def scalar(tag, time, step, value):
    summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
    return Event(wall_time=time, step=step, summary=summary).SerializeToString()


SCALARS = st.builds(
    scalar,
    st.sampled_from(["loss", "lr", "x", "consumed_samples", "train/train_runtime"]),
    st.just(1.8e9) | st.floats(),
    st.integers(-1, 3) | st.just(2**63 - 1),
    st.floats(width=32),
)


@given(records=st.lists(SCALARS | st.binary(max_size=20), min_size=1, max_size=8))
def test_tensorboard_records(read, tmp_path, records):
    writer = RecordWriter(str(tmp_path / "events"))
    for record in records:
        writer.write(record)
    writer.close()
    assert_sound(read((tmp_path / "events").read_bytes()))
