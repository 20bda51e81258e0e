"""Damaged files give records or a message, never another exception.

For a longer run: HYPOTHESIS_PROFILE=long pytest tests/tables/test_fuzz.py
"""

import gzip
import json
import re

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from tests.tables import samples
from tests.tables.test_any_table import FRAME, parquet, workbook
from tests.tables.test_containers import tarred, zipped
from tests.wording import warnings_of
from trainledger import hosts
from trainledger.errors import InputError
from trainledger.records import SCHEMAS

TEXTS = [
    samples.SACCT, samples.SACCT.replace("|", ","), samples.JOBCOMP, samples.SLURMCTLD,
    samples.NODE_EVENTS, samples.JOBS_CSV, samples.STEPS_CSV, samples.FAULTS_CSV,
    FRAME.write_ndjson(), "0,add,n1\n60000,remove,n1\n",
    "JobID  State  \n------ ------ \n1      FAILED \n",
]  # fmt: skip
PACKED = [
    parquet(FRAME),
    workbook(jobs=samples.JOBS_CSV),
    zipped(samples.SACCT),
    gzip.compress(tarred(samples.SACCT.encode()), mtime=0),
]
SACCT_JSON = {
    "jobs": [
        {
            "job_id": 1,
            "allocation_nodes": 2,
            "nodes": "n[1-2]",
            "state": {"current": ["FAILED"]},
            "time": {"start": 1773388800, "end": 0, "elapsed": 5},
            "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 8}]},
        }
    ]
}
ODD = [
    "",
    "\n",
    "|",
    ",",
    ";",
    '"',
    "[",
    "]",
    "-1",
    "9" * 30,
    "1e999",
    "nan",
    "٣",
    "\0",
    "\r",
    "99:99",
    "3/4/26",
    " ",
    "é",
]
WORDS = st.sampled_from(ODD) | st.text(max_size=4)
VALUES = (
    st.sampled_from(
        [None, True, -1, 10**30, 1e300, [], {}, [[]], [{}], "\ud800", "0001-01-01T00:00:00Z"]
    )
    | WORDS
)
PLACES = st.integers(0, 10_000)


def check(reading):
    assert reading.source.format or warnings_of(reading.source)
    for name, frame in reading.tables.items():
        assert frame.schema == SCHEMAS[name]
        assert frame["line"].is_between(1, reading.source.lines).all()


@given(
    st.sampled_from(TEXTS),
    st.lists(st.tuples(PLACES, WORDS), min_size=1, max_size=4),
    st.none() | PLACES,
)
def test_damaged_text(read, text, edits, cut):
    parts = re.split(r"(\W)", text)
    for place, word in edits:
        parts[place % len(parts)] = word
    check(read("".join(parts)[: cut and cut % len(text)], timezone="Europe/Berlin"))


@given(
    st.sampled_from([samples.PODS, SACCT_JSON, FRAME.to_dicts()]),
    st.lists(st.tuples(PLACES, VALUES), min_size=1, max_size=4),
)
def test_json_with_wrong_values(read, document, edits):
    def slots(value):
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                yield value, key
                yield from slots(value[key])

    document = json.loads(json.dumps(document))
    every = list(slots(document))
    for place, value in edits:
        holder, key = every[place % len(every)]
        holder[key] = value
    check(read(document))


@given(
    st.sampled_from(PACKED),
    st.lists(st.tuples(PLACES, st.integers(0, 255)), min_size=1, max_size=3),
)
def test_damaged_containers(read, content, edits):
    damaged = bytearray(content)
    for place, byte in edits:
        damaged[place % len(damaged)] = byte
    check(read(bytes(damaged)))


@given(st.from_regex(r"([ab]-?(\[[0-9]{1,2}([-,][0-9]{1,2}){0,3}\])?,?){1,3}", fullmatch=True))
def test_counting_a_host_list_agrees_with_expanding_it(expression):
    try:
        names = hosts.expand(expression)
    except InputError:
        names = ()
    (count,) = hosts.counts(pl.Series([expression]))
    assert count >= len(names) if names else count is None
    assert not names or hosts.distinct(pl.Series([expression])) == set(names)
