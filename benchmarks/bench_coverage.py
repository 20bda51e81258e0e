"""Do the models' 95% intervals and 5% tests keep their word on data with a known truth?"""

import os

import numpy as np

from benchmarks.harness import report
from tests.models.fleets import (
    analysis_of,
    bursty_days,
    fault_table,
    fit_run,
    poisson_faults,
    run_of,
)
from trainledger.models import changes
from trainledger.models.distributions import (
    DISTRIBUTIONS,
    CensoredSample,
    Distribution,
    fit_distribution,
)
from trainledger.models.exposure import failure_record
from trainledger.models.failures import fit_failures
from trainledger.models.flags import flagged_nodes
from trainledger.models.fleet import fleet_history
from trainledger.models.lifetimes import Lifetimes, goodness_of_fit
from trainledger.units import HOUR

SETS = int(os.environ.get("SETS", 1000))


def _covers(what: str, hits: list[bool]) -> None:
    share = 100 * float(np.mean(hits))
    report(what, share, "%", **({"at_least": 93} if share < 95 else {"at_most": 97}))


def _laws(rng: np.random.Generator) -> None:
    print("Parameters, from 100 durations of which about 30% are censored")
    for name in DISTRIBUTIONS:
        shape = 1.0 if name == "exponential" else 0.7
        truth = Distribution(
            name=name, shape=shape, scale=5, log_likelihood=0, covariance=np.eye(2)
        )
        laws, rejected = [], []
        for index in range(SETS):
            lives, cuts = truth.draw(100, rng), rng.exponential(12, 100)
            sample = CensoredSample.of(np.minimum(lives, cuts), lives <= cuts)
            laws.append(fit_distribution(name, sample))
            if index < 200:
                test = goodness_of_fit(Lifetimes(sample=sample, fits={name: laws[-1]}), index)
                rejected.append(test[name] <= 0.05)
        _covers(f"{name} scale", [law.scale_estimate.covers(5) for law in laws])
        if name != "exponential":
            _covers(f"{name} shape", [law.shape_estimate.covers(shape) for law in laws])
        report(
            f"{name}: the test of fit rejects the true law (200 sets)", 100 * np.mean(rejected), "%"
        )


def _runs(rng: np.random.Generator) -> None:
    print("MTBF of a run in 24-hour jobs that fails every 20 hours")
    for days in (10, 30):
        hits = []
        for _ in range(SETS):
            spells, left = [], days * 24.0
            while left > 0:
                life, limit = rng.exponential(20), min(24.0, left)
                spells.append((min(life, limit) * HOUR, "hardware" if life < limit else "planned"))
                left -= min(life, limit)
            mtbf = fit_run(run_of(spells)).mtbf_s
            hits.append(mtbf is not None and mtbf.covers(20 * HOUR))
        _covers(f"{days} days", hits)


def _rates(rng: np.random.Generator) -> None:
    print("A fleet's rate: 400 servers, 4 faults per 1,000 node-days")
    for days, size, spread in ((350, 4, 0.5), (60, 4, 0.2), (350, 1, 0)):
        hits, changed, burst = [], [], []
        for _ in range(SETS):
            times = bursty_days(rng, 1.6, days, size, spread)
            record = failure_record(
                analysis_of(fault_table(rng.integers(400, size=len(times)), times)), "faults", 400
            )
            hits.append(fit_failures(record).rate.covers(4))
            found = changes.change_points(record)
            changed.append(bool(found))
            burst.append(size == 1 and changes.bursts(record, found).height > 0)
        if size == 1:
            _covers(f"{days} days, steady", hits)
            report("  a burst is reported", 100 * np.mean(burst), "%", at_most=5)
        else:
            what = f"{days} days, in bursts of {size} on average, over {spread} days"
            report(what, 100 * np.mean(hits), "%", at_least=90)
        report("  a change is reported, though there is none", 100 * np.mean(changed), "%")


def _flags(rng: np.random.Generator) -> None:
    print("Uniform fleets in which anyone is flagged")
    for size, days, rate in ((512, 30, 0.004), (64, 50, 0.2)):
        flagged = []
        for _ in range(SETS):
            faults = fault_table(*poisson_faults(rng, np.full(size, rate), days))
            flagged.append(bool(flagged_nodes(fleet_history(analysis_of(faults), size))))
        what = f"{size} servers, {days} days, {rate * 1000:g} per 1,000 node-days"
        report(what, 100 * np.mean(flagged), "%", at_most=5)


def main() -> None:
    print(f"Each figure is from {SETS:,} simulated data sets unless it says otherwise.")
    for seed, part in enumerate((_laws, _runs, _rates, _flags)):
        part(np.random.default_rng(seed))


if __name__ == "__main__":
    main()
