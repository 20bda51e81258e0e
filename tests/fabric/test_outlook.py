from dataclasses import replace

import pytest

from trainledger.whatif import strategies
from trainledger.whatif.fabric import hazards
from trainledger.whatif.fabric.islands import on_islands
from trainledger.whatif.fabric.levers import fabric_levers
from trainledger.whatif.fabric.outlook import outlook
from trainledger.whatif.fabric.quadrants import quadrants
from trainledger.whatif.fabric.scenario import Job, Rates, Routing, Scenario, one_leaf
from trainledger.whatif.fabric.topology import Fabric

PAIR = ("roce_pinned", "spray")
PINNED = Scenario(
    fabric=Fabric(accelerators=128, nics_per_leaf=4), routing=Routing(current=PAIR[0])
)


def test_only_the_exposed_part_of_a_step_slows():
    assert Job(step_s=10, exposed_share=0.2).step_at(slowdown=3, today=2) == pytest.approx(11)


def test_the_mean_slowdown_is_weighted_by_the_time_that_a_link_is_down():
    rates = Rates(link_per_month=0.15, switch_per_month=0, repair_s=hazards.MONTH / 30)
    any_down = 1 - (1 + 0.15 / 30) ** -8
    found = outlook(replace(one_leaf(4, 4), rates=rates), PAIR)
    assert found["roce_pinned"].slowdown == pytest.approx(1 + any_down)
    assert found["spray"].slowdown == pytest.approx(1 + any_down / 3)


def test_a_slow_reroute_turns_fabric_faults_into_interruptions():
    scenario = replace(PINNED, routing=Routing(current="roce_pinned", reroute_s=60))
    roce, spray = outlook(scenario, PAIR).values()
    assert spray.interruptions_per_month == pytest.approx(128 * 0.00057 + 32 * 0.00051)
    extra = roce.interruptions_per_month - spray.interruptions_per_month
    assert extra == pytest.approx(128 * 0.00057 + 4 * 0.00051)
    assert roce.goodput == pytest.approx(0.9)
    assert spray.goodput > roce.goodput


@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize("per_day", [0.01, 500])
def test_the_interruptions_seen_come_back_on_the_current_transport(dual, per_day):
    fabric, rates = replace(PINNED.fabric, dual_tor=dual), Rates(interruptions_per_day=per_day)
    found = outlook(replace(PINNED, fabric=fabric, rates=rates), ["roce_pinned"])["roce_pinned"]
    assert found.interruptions_per_month == pytest.approx(per_day * 365 / 12)


def test_an_island_waits_only_for_its_own_slowest_flow():
    scenario = replace(PINNED, routing=Routing(current="roce_ecmp"))
    together = outlook(scenario, scenario.routing.compared)
    apart = on_islands(scenario, 4, 0.95, together)
    assert 1.5 < apart["roce_ecmp"].slowdown < together["roce_ecmp"].slowdown - 0.1
    assert apart["spray_adaptive"].healthy_slowdown == pytest.approx(1)
    assert apart["roce_ecmp"].goodput == pytest.approx(0.95)


def test_islands_and_spraying_each_gain_in_the_two_by_two():
    scenario = Scenario(fabric=Fabric(accelerators=1024))
    found = quadrants(
        scenario, outlook(scenario, scenario.routing.compared), strategies.Scenario(), 8
    )
    (a, b), (c, d) = ([cell.paced_goodput for cell in row.values()] for row in found.cells.values())
    assert a < b < d <= 1
    assert a < c < d


def test_a_lever_removes_only_the_failures_that_it_can_touch():
    found = fabric_levers(1024, 12.0, 0.2)
    assert found["spraying"].step_factor < 1
    assert found["spraying"].network_failures_removed == pytest.approx(0, abs=1e-9)
    leaves = 16 * 0.00051 / (16 * 0.00051 + 1024 * 0.00057)
    assert found["optical_protection"].network_failures_removed == pytest.approx(
        0.83 * leaves, 0.01
    )
    assert fabric_levers(8) == fabric_levers(200_000) == {}
