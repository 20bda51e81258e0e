"""The simulator against exact formulas, published figures and the SimPy model."""

import math
import statistics
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from benchmarks.simpy_reference import World, goodputs, scenario_values
from trainledger.units import DAY, HOUR
from trainledger.whatif.strategies import (
    STRATEGIES,
    Scenario,
    compare,
    expected_goodput,
    finish,
    preset,
    simulate,
)
from trainledger.whatif.strategies.formulas import best_interval, renewal_goodput

PLAIN = Scenario().changed({"horizon_s": "10d"})


def synchronous(mtbf, save, recovery, down, work="best", shape=1.0):
    return PLAIN.changed(
        {
            "failures.mtbf_s": mtbf,
            "failures.shape": shape,
            "checkpoint.cost_s": save,
            "checkpoint.interval_s": work,
            "restart.restore_s": recovery,
            "restart.wait_s": down,
        }
    )


def exponential(mtbf, save, recovery, down, work):
    return work / (math.exp(recovery / mtbf) * (mtbf + down) * math.expm1((work + save) / mtbf))


@pytest.mark.parametrize("mtbf", [1080, 11_135, 5 * DAY])
@pytest.mark.parametrize(("save", "recovery", "down"), [(10, 0, 600), (300, 300, 60)])
@pytest.mark.parametrize("shape", [0.5, 1, 1.5])
def test_matches_the_renewal_formula(mtbf, save, recovery, down, shape):
    scenario = synchronous(mtbf, save, recovery, down, shape=shape)
    found = simulate(scenario, tolerance=0.004)
    work = found.checkpoint_interval_s
    exact = renewal_goodput(
        work, mtbf_s=mtbf, save_s=save, recovery_s=recovery, down_s=down, shape=shape
    )
    assert found.goodput == approx(exact, abs=0.004)
    assert expected_goodput(scenario) == approx(exact)
    if shape == 1:
        assert exact == approx(exponential(mtbf, save, recovery, down, work), abs=1e-5)


def test_best_intervals_match_lambert_and_a_search():
    assert best_interval(11_135, 30) == approx(797.497, abs=0.01)
    assert best_interval(3600, 300, 300, shape=0.5) == approx(1794.5, rel=0.005)


def test_a_background_save_counts_only_once_written():
    scenario = synchronous(3600, 300, 0, 60, 600).changed({"checkpoint.mode": "background"})
    assert simulate(scenario).goodput == approx(exponential(3600, 2, 298, 60, 600), abs=0.002)


def test_corruption_spoils_the_work_until_it_is_found():
    stops = {"stops.corruption_every_s": "1d", "stops.corruption_found_after_s": "6h"}
    scenario = synchronous(1e9, 0, 0, 0).changed(stops)
    for strategy in STRATEGIES:
        found = simulate(scenario, strategy, tolerance=0.006)
        assert found.goodput == approx(math.exp(-0.25), abs=0.006)


WORLD = World(
    horizon=10 * DAY,
    mtbf=2400,
    local_share=0.85,
    interval=1200,
    save=30,
    detect=120,
    wait=120,
    recovery=240,
    islands=4,
    sync_every=240,
    slices=16,
    downscale=100,
    upscale=150,
    min_run=600,
)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "world",
    [WORLD, replace(WORLD, slice_return=HOUR), replace(WORLD, spares=2, repair=HOUR)],
    ids=["plain", "slow returns", "two spares"],
)
def test_matches_simpy(strategy, world):
    peer = goodputs(strategy, world, 12)
    found = simulate(Scenario().changed(scenario_values(world)), strategy, tolerance=0.005)
    allowed = 0.003 + 3 * statistics.stdev(peer) / len(peer) ** 0.5
    assert found.goodput == approx(statistics.fmean(peer), abs=allowed)


def test_calibrations_to_decoupled_diloco_and_ft_hsdp():
    for name, published in {"decoupled-diloco": (0.27, 0.58, 0.88), "ft-hsdp": (0.44, 0.8)}.items():
        found = [outcome.goodput for outcome in compare(preset(name)).outcomes.values()]
        assert found[: len(published)] == approx(published, abs=0.01)


def test_metas_ettr_with_hourly_and_five_minute_checkpoints():
    hourly = preset("meta-rsc1")
    assert simulate(hourly).ett == approx(0.70, abs=0.025)
    assert simulate(hourly.changed({"checkpoint.interval_s": "5m"})).ett == approx(0.93, abs=0.01)


def test_failures_that_stop_everything_leave_nothing_to_gain():
    found = compare(PLAIN.changed({"failures.shares": {"software": 1, "unknown": 1}}))
    for outcome in found.outcomes.values():
        assert np.array_equal(outcome.samples, found.outcomes["synchronous"].samples)
    assert (found.best, found.break_even) == ("synchronous", None)


@pytest.mark.parametrize(
    "changes",
    [
        {"failures.rack_share": 0.3, "spares.count": 5, "islands.quorum": 7},
        {"islands.elastic": True, "islands.sizes": [3, 1, 1, 1, 1, 1, 1, 1], "islands.quorum": 8},
        {"restart.mode": "in_process", "checkpoint.mode": "memory", "failures.rack_share": 0.1},
        {"stops.planned_every_s": "4h", "job.evaluation_share": 0.1, "restart.variation": 1},
        {"failures.mtbf_s": 60, "failures.seen": {"hardware": 3}},
    ],
)
def test_every_second_is_in_one_account(changes, rough_simulations):
    for outcome in compare(PLAIN.changed(changes | {"horizon_s": "3d"})).outcomes.values():
        totals = outcome.totals
        assert totals.wall_s == approx(3 * DAY)
        assert sum(totals.phases.values()) == approx(totals.seconds["restart_overhead"])


def test_common_failures_make_a_difference_surer_than_either_side():
    slow, fast = simulate(PLAIN), simulate(PLAIN.changed({"restart.wait_s": 290}))
    assert fast.lead_over(slow).interval[0] > 0
    assert fast.lead_over(slow).error < slow.spread.error / 4


def test_few_failures_behind_the_fit_widen_the_interval():
    def width(seen):
        scenario = PLAIN.changed({"failures.shares": {"hardware": 1}, "failures.seen": seen})
        return np.ptp(simulate(scenario).goodput_ci)

    assert width({}) < 0.003
    assert width({"hardware": 10}) == approx(3 * width({"hardware": 90}), rel=0.15)


def test_a_shortened_run_has_the_spread_of_a_whole_one():
    scenario = synchronous(600, 10, 60, 60)
    whole, short = simulate(scenario, runs=400), simulate(scenario)
    assert short.goodput_range == approx(whole.goodput_range, abs=0.003)


def test_finish_counts_luck_and_the_spares_cost():
    scenario = PLAIN.changed({"spares.count": 50})
    outcome = simulate(scenario)
    end = finish(scenario, outcome, 20 * DAY)
    assert end.p50_s == approx(20 * DAY / outcome.goodput, rel=0.002)
    assert end.p50_s < end.p90_s < 1.02 * end.p50_s
    assert end.p50_cost == approx(end.p50_s / HOUR * (16_384 + 400) * 2.5)
