"""A censored Weibull fit beside lifelines, and Server Karma on a very large fleet."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import measure, peer_python, report

# lifelines has no gamma fitter; its framework fits one from the cumulative hazard.
_LIFELINES = """
import json, sys, time
import numpy as np, lifelines
from autograd_gamma import gammainccln

class Gamma(lifelines.fitters.ParametricUnivariateFitter):
    _fitted_parameter_names = ["shape_", "scale_"]
    def _cumulative_hazard(self, params, times):
        return -gammainccln(params[0], times / params[1])

data, found = np.load(sys.argv[1]), {}
fitters = {"exponential": lifelines.ExponentialFitter, "weibull": lifelines.WeibullFitter,
           "lognormal": lifelines.LogNormalFitter, "gamma": Gamma}
for name in sys.argv[3:]:
    fitter = fitters[name]()
    if sys.argv[2] == "converged":
        fitter._scipy_fit_options = {"ftol": 1e-15, "gtol": 1e-10}
    began = time.process_time()
    fitter.fit(data["durations"], data["ended"])
    took, values = time.process_time() - began, fitter.summary["coef"].tolist()
    shape, scale = {"exponential": (1, values[0]), "weibull": values[::-1], "gamma": values,
                    "lognormal": (values[-1], np.exp(values[0]))}[name]
    found[name] = {"cpu_s": took, "values": [shape, scale, fitter.log_likelihood_]}
print(json.dumps(found))
"""


def censored_sample(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(1)
    lives, cuts = 5 * rng.weibull(0.7, count), rng.exponential(10, count)
    return np.minimum(lives, cuts), lives <= cuts


def _beside_lifelines(count: int, mode: str, *names: str) -> tuple[dict, float, float]:
    """Their results, our CPU seconds, and the largest relative difference."""
    from trainledger.models.distributions import CensoredSample, fit_distribution

    durations, ended = censored_sample(count)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "sample.npz", durations=durations, ended=ended)
        python = peer_python("lifelines", "lifelines")
        theirs = json.loads(measure(python, "-c", _LIFELINES, path, mode, *names).output)
    began = time.process_time()
    laws = [fit_distribution(name, CensoredSample.of(durations, ended)) for name in names]
    took = time.process_time() - began
    ours = np.array([(law.shape, law.scale, law.log_likelihood) for law in laws])
    return theirs, took, abs(ours / [theirs[name]["values"] for name in names] - 1).max()


def _score_large_fleet() -> None:
    from tests.models.fleets import analysis_of, fault_table, relapsing_faults
    from trainledger.models.fleet import fleet_history
    from trainledger.models.karma import score_fleet

    rng = np.random.default_rng(0)
    servers, days = relapsing_faults(rng, 100_000, 365, daily_rate=0.0168)
    analysis = analysis_of(fault_table(servers, days, rng.exponential(1, len(days))))
    began = time.perf_counter()
    karma = score_fleet(fleet_history(analysis, 100_000))
    print(time.perf_counter() - began, len(days), karma.backtest.weeks.height)


def main() -> None:
    from trainledger.models.distributions import DISTRIBUTIONS

    print("Four laws on 500 censored durations, against lifelines run to convergence")
    difference = _beside_lifelines(500, "converged", *DISTRIBUTIONS)[2]
    report("largest difference in shape, scale or log-likelihood", difference * 1e6, "ppm", 50)
    print("Weibull fit of 1,000,000 censored durations, with intervals")
    theirs, ours_s, difference = _beside_lifelines(1_000_000, "default", "weibull")
    report("lifelines, CPU", theirs["weibull"]["cpu_s"], "s")
    report("Trainledger, CPU", ours_s, "s")
    report("speed-up", theirs["weibull"]["cpu_s"] / ours_s, "times", at_least=10)
    report("largest difference", difference * 1e6, "ppm", 50)
    child = measure(sys.executable, "-m", "benchmarks.bench_models", "fleet")
    seconds, faults, weeks = map(float, child.output.split())
    print(f"Karma for 100,000 servers with {faults:,.0f} faults, and a {weeks:.0f}-week backtest")
    report("wall time", seconds, "s", at_most=5)
    report("peak memory, with the input", child.peak_mb, "MB", at_most=1000)


if __name__ == "__main__":
    _score_large_fleet() if sys.argv[1:] == ["fleet"] else main()
