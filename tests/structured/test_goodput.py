import json

import polars as pl
import pytest

from tests.wording import warnings_of
from trainledger.synthetic import AttemptScript, RunScript, play
from trainledger.synthetic.structured import goodput_lines

T = 1_767_225_600.0


@pytest.fixture(scope="module")
def entries():
    attempts = (AttemptScript(steps=370, cause="killed"), AttemptScript(steps=50))
    run = play(RunScript(attempts=attempts, evaluate_every=40))
    return [json.loads(line) for attempt in run.attempts for line in goodput_lines(run, attempt)]


def job(**fields):
    return {"job_name": "j", **fields}


def step(number, time):
    return job(step_count=number, step_start_time=T + time)


def save(number, time):
    return job(
        event_type="save",
        step=number,
        synchronous=False,
        checkpoint_manager_blocking_start_time=T + time,
        checkpoint_manager_blocking_duration_secs=2,
    )


def cloud(entries):
    """Newest first, with every number a float."""
    return [
        {
            "insertId": str(index),
            "jsonPayload": {k: float(v) if type(v) is int else v for k, v in entry.items()},
        }
        for index, entry in reversed(list(enumerate(entries)))
    ]


def said(reading, *kinds):
    rows = reading["events"].select("kind", "time", "step", "name").rows()
    return [(kind, time - T, *rest) for kind, time, *rest in rows if kind in kinds]


CONTAINERS = {
    "list": lambda entries: json.dumps(entries),
    "indented list": lambda entries: json.dumps(entries, indent=2),
    "list after a notice": lambda entries: f"WARNING: update\n{json.dumps(entries, indent=2)}\n$ ",
    "entries": lambda entries: json.dumps({"entries": entries}),
    "indented objects": lambda entries: "\n".join(json.dumps(e, indent=2) for e in entries),
    "cloud list": lambda entries: json.dumps(cloud(entries), indent=2),
    "cloud lines": cloud,
    "cloud pages": lambda entries: "\n".join(
        json.dumps({"entries": page, "nextPageToken": "x"}, indent=2)
        for page in (cloud(entries)[:100], cloud(entries)[100:])
    ),
    "prefixed": lambda entries: "".join(f"[rank0]: {json.dumps(e)}\n\n" for e in entries),
    "utf-16 and crlf": lambda entries: "\r\n".join(map(json.dumps, entries)).encode("utf-16"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_records(read, entries, container):
    plain, other = read(entries), read(CONTAINERS[container](entries))
    assert (other.source.format, warnings_of(other.source)) == ("ml-goodput", [])
    assert plain["steps"].height == 421
    said = pl.exclude("line", "steps_between")
    for name in ("steps", "events"):
        assert other[name].select(said).rows() == plain[name].select(said).rows()


def test_many_like_lines_are_read_as_json_would_read_them(read):
    many = [step(number, number * 1.37 + 1e-7 * number**2) for number in range(900, 5000)]
    many[2000] |= {"job_name": "k"}
    lines = [json.dumps(entry) for entry in many]
    lines[3000] = lines[3000].replace("3900", "39x0")
    del many[3000]
    reading = read("\n".join(lines))
    assert reading["steps"].select("stream", "step", "time").rows() == [
        tuple(entry.values()) for entry in many
    ]
    assert reading["steps"]["line"].to_list() == [n for n in range(1, 4101) if n != 3001]
    assert reading.source.rejected == 1


def test_a_record_in_a_document_points_at_its_own_line(read, entries):
    text = json.dumps(entries, indent=2)
    line = read(text)["steps"]["line"][7]
    assert '"step_count": 7,' in text.split("\n")[line + 1]


@pytest.mark.parametrize("container", ["indented list", "prefixed"])
def test_a_cut_file_is_read_up_to_the_cut(read, entries, container):
    text = CONTAINERS[container](entries)
    reading = read(text[: text.index('"step_count": 300,')])
    assert reading["steps"]["step"].to_list() == list(range(300))
    assert "cut short" in warnings_of(reading.source)[0]


def test_damaged_records_are_counted_and_the_rest_read(read, entries):
    lines = [json.dumps(entry) for entry in entries]
    lines[10] = lines[10][:30]
    lines[20] = json.dumps(job(step_count=-1, step_start_time=T))
    lines[30] = json.dumps(job(step_count=3, step_start_time="soon"))
    reading = read("\n".join(lines))
    assert (reading.source.rejected, reading["steps"].height) == (3, 418)
    assert "3 records could not be read" in warnings_of(reading.source)[0]
    assert "line 11" in warnings_of(reading.source)[0]


def test_an_export_of_the_last_day_alone_says_so(read, entries):
    reading = read(cloud(entries[200:]))
    assert "--freshness" in warnings_of(reading.source)[0]
    assert reading["events"].row(0, named=True)["value"] == "synthetic-run"


def test_a_background_save_is_finished_only_once_another_follows(read):
    launches = job(job_start_time=T), job(job_start_time=T + 99)
    reading = read([launches[0], step(0, 1), save(0, 10), step(1, 12), save(1, 20), launches[1]])
    assert said(reading, "save_staged", "save_end") == [
        ("save_staged", 12, 0, None),
        ("save_end", 20, 0, None),
        ("save_staged", 22, 1, None),
    ]


def test_an_elastic_wait_is_a_restart(read):
    kind = {"elastic_wait_event_type": "elastic_slice_down"}
    reading = read(
        [
            job(job_start_time=T),
            step(0, 10),
            job(**kind, elastic_wait_start_time=T + 25),
            job(**kind, elastic_wait_end_time=T + 60),
            job(elastic_reinit_start_time=T + 61),
            job(active_slices=1, total_slices=2, elastic_slice_counts_timestamp=T + 70),
            step(0, 80),
        ]
    )
    assert [row[:2] for row in said(reading, "launch", "end")] == [
        ("launch", 0),
        ("end", 25),
        ("launch", 60),
    ]
    assert "upper bound" in warnings_of(reading.source)[0]


def test_jobs_in_one_export_stay_apart(read):
    reading = read([step(0, 1), step(5, 2) | {"job_name": "other"}, step(1, 3)])
    assert reading["steps"]["stream"].to_list() == ["j", "other", "j"]


def test_deep_nesting_is_refused(read):
    reading = read(json.dumps(step(0, 1)) + '\n{"a":' + "[" * 200_000 + "]" * 200_000 + "}\n")
    assert reading.source.format is None
    assert "nested deeper" in warnings_of(reading.source)[0]
