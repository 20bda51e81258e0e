"""Real trainers' output is booked as their own record of true times says."""

import pytest

from benchmarks.bench_trainers import FIXTURES, analyze, find_misses
from benchmarks.trainer_jobs import JOBS
from benchmarks.true_times import read_truth


@pytest.mark.parametrize("name", JOBS)
def test_the_books_match_the_truth(name):
    truth = read_truth(FIXTURES / name / "truth.csv")
    assert find_misses(JOBS[name], truth, analyze(FIXTURES / name)) == []
