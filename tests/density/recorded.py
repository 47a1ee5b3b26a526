"""Generators of columns as they are really recorded, and the Kolmogorov rule."""

import numpy as np
from scipy import stats

PEAKS = [0.3, 0.4, 0.5, 0.7, 0.9, 1, 1.2, 1.5, 2]


def compute_band_ratio(model, x):
    """Return the largest cdf error over the Kolmogorov band plus half the largest tie."""
    values, counts = np.unique(x, return_counts=True)
    through = np.cumsum(counts) / len(x)
    right = model.cdf(values) - through
    left = model.cdf(np.nextafter(values, -np.inf)) - (through - counts / len(x))
    return np.abs([right, left]).max() / (1.358 / np.sqrt(len(x)) + counts.max() / 2 / len(x))


def make_nine_peaks(rng):
    means = np.where(rng.random(30_000) < 0.7, 0.015, 0.08)
    return np.round(rng.choice(PEAKS, 30_000) + rng.exponential(means), 2)


def make_waiting_days(rng):
    is_short = rng.random(4000) < 0.3
    days = np.where(is_short, rng.geometric(0.35, 4000) - 1, rng.exponential(100, 4000).round())
    return np.repeat(days, np.where(rng.random(4000) < 0.03, rng.integers(10, 81, 4000), 1))


def make_metropolis_chain(rng, count=3000):
    """Return draws from N(0, 1), of which about 20% are accepted proposals."""
    chain = [0.0]
    for step, uniform in zip(rng.normal(0, 6.2, count), rng.random(count), strict=True):
        is_accepted = 2 * np.log(uniform) < chain[-1] ** 2 - (chain[-1] + step) ** 2
        chain.append(chain[-1] + step * is_accepted)
    return np.array(chain[1:])


def make_random_column(rng, count):
    """Return a random mixture with random rounding, heaps, point masses and repeats."""
    laws = [stats.norm(), stats.expon(), stats.uniform(), stats.t(1.5), stats.lognorm(2)]
    laws.append(stats.gamma(0.3))
    size = rng.integers(1, 6)
    parts = [
        rng.normal(0, 3) * (size > 1)
        + rng.lognormal() * rng.choice(laws).rvs(count, random_state=rng)
        for _ in range(size)
    ]
    x = np.choose(rng.integers(size, size=count), parts) * 10.0 ** rng.integers(-2, 4)
    step = 10.0 ** np.floor(np.log10(stats.iqr(x)) - rng.integers(3))
    if rng.random() < 0.6:
        x = np.round(x / step) * step
    for multiple in rng.choice([2, 5, 10, 12, 50], rng.integers(3)):
        heaps = np.round(x / step / multiple) * step * multiple
        x = np.where(rng.random(count) < rng.random(), heaps, x)
    for _ in range(rng.choice([0, 0, 1, 3])):
        x[rng.random(count) < rng.random() ** 3] = rng.choice(x)
    if rng.random() < 0.3:
        x = np.repeat(x, rng.geometric(rng.choice([0.1, 0.5]), count))
    x[0] = x.max() + step if np.ptp(x) == 0 else x[0]
    return x * rng.choice([1, 1, 1 / 1.609])
