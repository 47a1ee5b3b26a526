"""The constants of `SharpDensity` were chosen on these densities.

One column has the 15 Marron-Wand mixtures and 27 other densities; several columns have 8 Gaussian
mixtures and 10 other densities. Each density's mean integrated squared error is divided by that of
the cross-validated KDE. The BIC mixture is scikit-learn's `GaussianMixture` of least BIC. A false
peak has 5% prominence, in 100 fits to 1,000 rows of each of 9 densities with one peak.
"""

import numpy as np
from scipy import stats
from scipy.signal import find_peaks

from benchmarks.density_problems import make_ise_function, make_problems
from benchmarks.measure import Table, geometric_mean
from benchmarks.peers import density as peers
from sharpfit import FixedBandwidthKDE, SharpDensity
from sharpfit.datasets import KnownDensity, density_names, make_density

# Densities outside `make_density`. Like those, they took part in choosing the constants.
ADDITIONAL = {
    "Weibull 1.5": [(1, stats.weibull_min(1.5))],
    "chi-squared 8": [(1, stats.chi2(8))],
    "half-normal": [(1, stats.halfnorm())],
    "semicircle": [(1, stats.semicircular())],
    "trapezoid": [(1, stats.trapezoid(0.2, 0.6))],
    "inverse Gaussian": [(1, stats.invgauss(0.6))],
    "skew normal": [(1, stats.skewnorm(6))],
    "two Laplace": [(0.7, stats.laplace(0, 0.6)), (0.3, stats.laplace(3, 0.3))],
    "two beta": [(0.5, stats.beta(3, 12)), (0.5, stats.beta(14, 3))],
    "box on a Student": [(0.7, stats.t(5)), (0.3, stats.uniform(0.5, 1))],
}
ONE_PEAK = {
    "normal": stats.norm(),
    "gamma 3": stats.gamma(3),
    "gamma 10": stats.gamma(10),
    "lognormal 0.5": stats.lognorm(0.5),
    "beta 2, 5": stats.beta(2, 5),
    "Student 4": stats.t(4),
    "logistic": stats.logistic(),
    "Gumbel": stats.gumbel_r(),
    "Weibull 2": stats.weibull_min(2),
}


def wrap_estimator(estimator):
    return lambda X: estimator().fit(X).score_samples


def compute_error_ratios(density, fits, count, seeds):
    """Each fit's mean error over the seeds, divided by the cross-validated KDE's."""
    error = make_ise_function(density)
    samples = [density.sample(count, seed) for seed in range(seeds)]
    means = [np.mean([error(fit(X)) for X in samples]) for fit in (peers.fit_lscv_kde, *fits)]
    return [float(mean / means[0]) for mean in means[1:]]


def summarize_errors(table, dimension, densities, count, seeds, fits):
    """Add a row to `table` for each of the named `fits`."""
    ratios = [compute_error_ratios(it, fits.values(), count, seeds) for it in densities.values()]
    for name, column in zip(fits, np.transpose(ratios), strict=True):
        worst = f"{column.max():.2f} ({list(densities)[column.argmax()]})"
        table.add(dimension, count, seeds, name, geometric_mean(column.clip(1e-3)), worst)


def count_false_peaks(seeds):
    fractions = []
    for density in ONE_PEAK.values():
        x = np.linspace(*density.ppf([1e-5, 1 - 1e-5]), 3000)[:, None]
        weights = []
        for fit in (wrap_estimator(SharpDensity), peers.fit_lscv_kde):
            curves = (np.exp(fit(density.rvs((1000, 1), random_state=s))(x)) for s in range(seeds))
            peaks = [len(find_peaks(np.r_[0, y, 0], prominence=0.05 * y.max())[0]) for y in curves]
            weights.append(float(np.mean(np.array(peaks) > 1)))
        fractions.append(weights)
    table = Table("Fraction of fits with a false peak", ["Estimator", "Mean", "Worst density"])
    for name, column in zip(("SharpDensity", "KDE"), np.transpose(fractions), strict=True):
        table.add(name, float(column.mean()), float(column.max()))
    return table


def run(quick):
    sharp = {"SharpDensity": wrap_estimator(SharpDensity)}
    mixture = {"BIC mixture": peers.fit_bic_mixture}
    others = {"FixedBandwidthKDE": wrap_estimator(FixedBandwidthKDE), **mixture}
    densities = {name: make_density(name) for name in density_names()}
    densities |= {name: KnownDensity(*zip(*it, strict=True)) for name, it in ADDITIONAL.items()}
    header = ["Columns", "Rows", "Seeds", "Estimator", "Geometric mean", "Worst"]
    table = Table("Integrated squared error over the KDE's", header)
    summarize_errors(table, 1, densities, 1000, 2 if quick else 30, sharp)
    if not quick:
        summarize_errors(table, 1, densities, 1000, 4, others)
        summarize_errors(table, 1, densities, 100_000, 4, sharp)
    for dimension in (2, 5):
        settings = (500, 1, sharp) if quick else (2000, 3, sharp | mixture)
        summarize_errors(table, dimension, make_problems(dimension), *settings)
    yield table
    yield count_false_peaks(5 if quick else 100)
