"""Compares distributions of durations: the Kaplan-Meier curve, AIC and a goodness-of-fit test."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from trainledger.models.distributions import (
    DISTRIBUTIONS,
    TITLES,
    CensoredSample,
    Distribution,
    fit_distribution,
    refit,
)
from trainledger.models.intervals import ALPHA, Floats, Z, poisson_rate

MIN_EVENTS = 8
"""With fewer events, no shape is fitted and distributions are not compared."""
_RESAMPLES = 99
_REFIT_TOLERANCE = 3e-3
_ENOUGH_WORSE = 10
_MAX_TESTED = 2000


@dataclass(frozen=True, kw_only=True, eq=False)
class Curve:
    """Kaplan and Meier's estimate of the share that lasts beyond each of `times`."""

    times: Floats
    survival: Floats
    ended: Floats
    at_risk: Floats

    def quantile(self, share: float) -> float | None:
        """Returns a quantile; None if censoring keeps the curve from getting that far."""
        reached = np.flatnonzero(self.survival <= 1 - share + 1e-12)
        return float(self.times[reached[0]]) if len(reached) else None

    def band(self) -> tuple[Floats, Floats]:
        """Returns pointwise 95% limits, by Greenwood's formula on log(-log S)."""
        inside = np.clip(self.survival, 1e-12, 1 - 1e-12)
        survivors = np.maximum(self.at_risk - self.ended, 1)
        error = np.sqrt(np.cumsum(self.ended / (self.at_risk * survivors))) / -np.log(inside)
        return inside ** np.exp(Z * error), inside ** np.exp(-Z * error)


def kaplan_meier(sample: CensoredSample) -> Curve:
    """Estimates survival as S(t) = the product of 1 - ended / at risk over the times up to t."""
    logs, place = np.unique(sample.logs, return_inverse=True)
    ended = np.bincount(place, sample.weights * sample.ended).astype(float)
    at_risk = np.cumsum(np.bincount(place, sample.weights)[::-1], dtype=float)[::-1]
    steps = ended > 0
    return Curve(
        times=np.exp(logs[steps]),
        survival=np.cumprod(1 - ended[steps] / at_risk[steps]),
        ended=ended[steps],
        at_risk=at_risk[steps],
    )


def observed_hazard(sample: CensoredSample) -> pl.DataFrame:
    """Returns endings per unit of time at risk, in up to eight bands that hold as many endings
    each."""
    durations, curve = np.exp(sample.logs), kaplan_meier(sample)
    shares = np.linspace(0, 1, min(8, max(1, sample.events // 5)) + 1)[1:]
    tops = np.unique(np.quantile(curve.times, shares, weights=curve.ended, method="inverted_cdf"))
    rows = []
    for start, end in zip([0.0, *tops[:-1]], tops, strict=True):
        count = curve.ended[(curve.times > start) & (curve.times <= end)].sum()
        rate = poisson_rate(
            count, float(sample.weights @ np.clip(durations - start, 0, end - start))
        )
        rows.append((start, end, rate.value, rate.low, rate.high))
    return pl.DataFrame(rows, ["start", "end", "hazard", "low", "high"], orient="row")


@dataclass(frozen=True, kw_only=True, eq=False)
class Lifetimes:
    """The distributions fitted to one sample."""

    sample: CensoredSample
    fits: Mapping[str, Distribution]
    """Lowest AIC first."""
    declined: str | None = None
    """Why no more than the exponential was fitted."""

    @property
    def best(self) -> str | None:
        return None if self.declined else next(iter(self.fits))


def fit_lifetimes(sample: CensoredSample, declined: str | None = None) -> Lifetimes:
    """Fits every distribution, or only the exponential if data are thin or `declined` is set."""
    if sample.events < MIN_EVENTS:
        declined = (
            f"Comparing distributions takes {MIN_EVENTS} complete durations, not {sample.events}."
        )
    elif np.ptp(sample.logs[sample.ended]) < 1e-3:
        declined = "The durations are all alike, so there is no spread to fit."
    fitted = filter(
        None,
        (
            fit_distribution(name, sample)
            for name in (DISTRIBUTIONS[:1] if declined else DISTRIBUTIONS)
        ),
    )
    fits = {
        distribution.name: distribution
        for distribution in sorted(fitted, key=lambda distribution: distribution.aic)
    }
    return Lifetimes(sample=sample, fits=fits, declined=declined)


def _distance(distribution: Distribution, sample: CensoredSample) -> float:
    """Returns the Cramér-von Mises distance between a fit and the Kaplan-Meier curve."""
    curve = kaplan_meier(sample)
    middle = (curve.survival + np.r_[1.0, curve.survival[:-1]]) / 2
    return float(curve.ended @ (middle - distribution.survival(curve.times)) ** 2)


def _resamples(
    distribution: Distribution, sample: CensoredSample, rng: np.random.Generator
) -> Iterator[CensoredSample]:
    """Yields samples from a fit, each duration censored where it was or at a later censoring."""
    censoring = kaplan_meier(CensoredSample(sample.logs, ~sample.ended, sample.weights))
    durations, cuts = np.exp(sample.logs), np.r_[censoring.times, np.inf]
    left = np.r_[1.0, censoring.survival][np.searchsorted(censoring.times, durations)]
    for _ in range(_RESAMPLES):
        drawn = distribution.draw(sample.count, rng)
        later = np.searchsorted(-censoring.survival, -left * rng.random(len(left)))
        cut = np.where(sample.ended, cuts[later], durations)
        yield CensoredSample.of(np.minimum(drawn, cut), drawn <= cut)


def _p_value(name: str, sample: CensoredSample, rng: np.random.Generator) -> float | None:
    distribution = fit_distribution(name, sample)
    if distribution is None or sample.events < MIN_EVENTS:
        return None
    seen = _distance(distribution, sample)
    tried, worse, near = 0, 0, None
    for resample in _resamples(distribution, sample, rng):
        if (
            refitted := refit(near, resample, _REFIT_TOLERANCE)
            if near
            else fit_distribution(name, resample, _REFIT_TOLERANCE)
        ):
            tried, near = tried + 1, near or refitted
            worse += _distance(refitted, resample) >= seen
        if worse == _ENOUGH_WORSE:
            return worse / tried
    return (worse + 1) / (tried + 1)


def goodness_of_fit(lifetimes: Lifetimes, seed: int = 0) -> dict[str, float | None]:
    """Returns each distribution's p-value by parametric bootstrap, reproducing the censoring.

    Resampling stops early once a fit clearly passes (Besag and Clifford's rule). A sample of over
    2,000 durations is tested on 2,000 of them, chosen at random.
    """
    if lifetimes.declined:
        return {}
    rng, sample = np.random.default_rng(seed), lifetimes.sample
    if sample.count > _MAX_TESTED:
        counts = rng.multivariate_hypergeometric(sample.weights.astype(int), _MAX_TESTED)
        logs, ended = np.repeat(sample.logs, counts), np.repeat(sample.ended, counts)
        sample = CensoredSample(logs, ended, np.ones(_MAX_TESTED))
    return {name: _p_value(name, sample, rng) for name in lifetimes.fits}


def verdict(p_values: Mapping[str, float | None]) -> str:
    """Returns the test's result in a sentence."""
    tested = {name: p for name, p in p_values.items() if p is not None}
    if not tested:
        return "There are too few complete durations to test the fit."
    if passing := [TITLES[name] for name, p in tested.items() if p > ALPHA]:
        return f"Not rejected by the test of fit: {', '.join(passing)}."
    return "None fits: the test rejects every distribution, so the best is only a rough summary."
