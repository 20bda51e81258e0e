import numpy as np
import pytest
from scipy import stats

from benchmarks.bench_models import censored_sample
from trainledger.models.distributions import DISTRIBUTIONS, CensoredSample, fit_distribution
from trainledger.models.lifetimes import fit_lifetimes, goodness_of_fit, kaplan_meier, verdict

# Shape, scale and log-likelihood, as lifelines gives them in benchmarks/bench_models.py.
LIFELINES = {
    "exponential": [1, 5.005932, -890.222674],
    "weibull": [0.689509, 4.813145, -846.21074],
    "lognormal": [1.978136, 2.376996, -856.51104],
    "gamma": [0.604753, 9.501877, -848.848173],
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_censored_fit_matches_lifelines(name):
    law = fit_distribution(name, CensoredSample.of(*censored_sample(500)))
    assert [law.shape, law.scale, law.log_likelihood] == pytest.approx(LIFELINES[name], rel=2e-5)


def test_kaplan_meier_matches_scipy():
    durations, ended = censored_sample(200)
    durations = np.ceil(durations * 4) / 4
    curve = kaplan_meier(CensoredSample.of(durations, ended))
    theirs = stats.ecdf(stats.CensoredData.right_censored(durations, ~ended)).sf
    assert curve.survival == pytest.approx(theirs.evaluate(curve.times + 1e-9))


def test_pooling_a_large_sample_keeps_five_digits():
    durations, ended = censored_sample(50_000)
    pooled = fit_distribution("weibull", CensoredSample.of(durations, ended))
    exact = fit_distribution(
        "weibull", CensoredSample(np.log(durations), ended, np.ones(len(ended)))
    )
    assert (pooled.shape, pooled.scale) == pytest.approx((exact.shape, exact.scale), rel=1e-5)


def test_the_true_law_passes_and_a_wrong_one_is_rejected():
    lifetimes = fit_lifetimes(CensoredSample.of(*censored_sample(500)))
    p_values = goodness_of_fit(lifetimes)
    assert p_values["weibull"] > 0.05 >= p_values["exponential"]
    assert list(lifetimes.fits)[-1] in ("exponential", "lognormal")


def test_none_fits_a_mixture():
    rng = np.random.default_rng(0)
    mixture = np.r_[rng.normal(10, 1, 60), rng.normal(1000, 50, 60)]
    assert verdict(goodness_of_fit(fit_lifetimes(CensoredSample.of(mixture)))).startswith(
        "None fits"
    )


@pytest.mark.parametrize("durations", [[3, 5, 9, 20], [60] * 20])
def test_thin_or_constant_data_get_no_shape(durations):
    lifetimes = fit_lifetimes(CensoredSample.of(durations))
    assert list(lifetimes.fits) == ["exponential"]
    assert lifetimes.best is None
    assert lifetimes.declined
