"""The scorer of public logs tells right from declined from wrong."""

import json

import pytest

from benchmarks.scoring import Verdict, check_expectation, compare, score, worst

RIGHT, DECLINED, WRONG = Verdict
NAMED = {"includes": {"has": {"name": "a", "goodput": {"min": 0.9}}}}


@pytest.mark.parametrize(
    ("got", "expected", "verdict"),
    [
        (3, 3.0, RIGHT),
        (4, 3, WRONG),
        (None, 3, DECLINED),
        (0, False, WRONG),
        (True, {"min": 0}, WRONG),
        (None, None, RIGHT),
        ("n1", None, WRONG),
        ("unknown", "storage", DECLINED),
        ("unknown", "unknown", RIGHT),
        ("software", "unknown", WRONG),
        (12, {"near": 10, "within": 2}, RIGHT),
        (12.1, {"near": 10, "within": 2}, WRONG),
        (float("nan"), {"near": 10, "within": 2}, WRONG),
        (None, {"near": 10, "within": 2}, DECLINED),
        (1, {"min": 0.9, "max": 1}, RIGHT),
        (0, {"min": 0.9}, WRONG),
        (2, {"max": 1}, WRONG),
        ("Out of Memory", {"match": "memory"}, RIGHT),
        ("Cancelled", {"match": "memory"}, WRONG),
        (None, {"match": "null"}, DECLINED),
        ([None, 0], {"match": r"^\[null, 0\]$"}, RIGHT),
        ([["unknown"]], {"match": "storage"}, DECLINED),
        ([[]], {"match": "storage"}, WRONG),
        ([1, 2], [1, {"min": 2}], RIGHT),
        ([1, None], [1, 2], DECLINED),
        ([5, None], [1, 2], WRONG),
        ([1], [1, 2], WRONG),
        ([1, None], {"every": {"max": 1}}, RIGHT),
        ([1, 2], {"every": {"max": 1}}, WRONG),
        ([None], {"every": {"max": 1}}, DECLINED),
        ([], {"every": {"max": 1}}, WRONG),
        ([1, 7], {"includes": 7}, RIGHT),
        ([None, None], {"includes": 7}, DECLINED),
        ([None, 6], {"includes": 7}, WRONG),
        ([{"name": "b"}, {"name": "a", "goodput": 0.95}], NAMED, RIGHT),
        ([{"name": "b"}, {"name": "a", "goodput": None}], NAMED, DECLINED),
        ([{"name": "b", "goodput": None}, {"name": "a", "goodput": 0.1}], NAMED, WRONG),
        (1, {"not": 2}, RIGHT),
        (2, {"not": 2}, WRONG),
        (None, {"not": None}, DECLINED),
    ],
)
def test_a_value_against_an_expectation(got, expected, verdict):
    assert compare(got, expected) is verdict


def verdict_of(expect, *runs, status=0, stderr=""):
    misses = score(expect, status, json.dumps({"runs": runs}), stderr)
    return worst(miss.verdict for miss in misses)


def test_one_false_figure_makes_a_case_wrong_however_much_else_is_withheld():
    expect = {"runs.#": 1, "runs.0.goodput": 0.5, "runs.0.attempts": 2}
    assert verdict_of(expect, {"goodput": 0.5, "attempts": 2}) is RIGHT
    assert verdict_of(expect, {"goodput": None, "attempts": 2}) is DECLINED
    assert verdict_of(expect, {"goodput": None, "attempts": 3}) is WRONG


def test_finding_no_run_declines_but_finding_too_few_is_wrong():
    expect = {"runs.#": 2, "runs.1.attempts": 1, "runs.*.attempts": [1, 1]}
    assert verdict_of(expect) is DECLINED
    assert verdict_of(expect, {"attempts": 1}) is WRONG


def test_a_symptom_declines_but_another_cause_or_no_incident_is_wrong():
    expect = {"runs.0.incidents.0.cause": {"match": "memory"}}
    killed = {"category": "unknown", "cause": "Killed"}
    assert verdict_of(expect, {"incidents": [killed]}) is DECLINED
    assert verdict_of(expect, {"incidents": [{"category": "user", "cause": "Cancelled"}]}) is WRONG
    assert verdict_of(expect, {"incidents": []}) is WRONG


def test_a_refusal_declines_and_a_crash_is_wrong():
    assert verdict_of({"runs.#": 1}, status=2) is DECLINED
    assert verdict_of({"runs.#": 1}, status=1) is WRONG
    assert verdict_of({"runs.#": 1}, status=2, stderr="Traceback (most recent call last)") is WRONG
    assert verdict_of({"$exit": 2, "$stderr": {"match": "day"}}, status=2, stderr="Day?") is RIGHT
    assert [miss.verdict for miss in score({"runs.#": 1}, 0, "[", "")] == [WRONG]


@pytest.mark.parametrize(
    "change", [{"wall_s": 11}, {"goodput": 0.6}, {"restart_phases": {"wait": 3, "detect": -1}}]
)
def test_books_that_contradict_themselves_are_wrong(change):
    seconds = {"productive": 6, "restart_overhead": 2, "unknown": 2}
    run = {"wall_s": 10, "goodput": 0.75, "seconds": seconds, "restart_phases": {"wait": 2}}
    assert verdict_of({"runs.#": 1}, run) is RIGHT
    assert verdict_of({"runs.#": 1}, run | change) is WRONG


@pytest.mark.parametrize("expected", [{}, {"near": 1}, [{"every": {"has": {"a": {"mni": 1}}}}]])
def test_a_misspelt_condition_is_refused(expected):
    with pytest.raises(ValueError, match="not a condition"):
        check_expectation(expected)
