"""Density estimators that a user might pick. Each takes rows and returns a log-density function."""

import warnings

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import minimize_scalar
from scipy.signal import fftconvolve
from scipy.spatial.distance import pdist
from scipy.stats import gaussian_kde, multivariate_normal
from scipy.stats import t as student
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KernelDensity

from sharpfit import StandardKDE


def standardize_input(fit):
    """Lets a peer with one bandwidth see columns of unit variance."""

    def fit_scaled(X):
        mean = X.mean(axis=0)
        scale = X.std(axis=0)
        log_density = fit((X - mean) / scale)
        return lambda points: log_density((points - mean) / scale) - np.log(scale).sum()

    return fit_scaled


def fit_scipy_kde(X):
    kde = gaussian_kde(X.T)
    return lambda points: kde.logpdf(points.T)


def fit_kde1d(X):
    """Local quadratic likelihood with a plug-in bandwidth, on one column."""
    from pyvinecopulib.core import Kde1d

    kde = Kde1d().fit(np.array(X[:, 0]))
    return lambda points: np.log(np.maximum(kde.pdf(np.array(points[:, 0])), 1e-300))


def fit_histogram(X, step):
    """Equal bins, in whole multiples of `step`, with the best leave-one-out likelihood."""
    start = X.min() - step / 2
    span = np.ptp(X) + step
    candidates = []
    for bin_count in np.geomspace(2, 4000, 40):
        width = step * max(1, round(span / bin_count / step))
        counts = np.bincount(((X[:, 0] - start) / width).astype(int))
        prior = min(0.5, 10 / len(counts))
        total = len(X) + prior * len(counts)
        score = counts @ np.log((np.maximum(counts - 1, 0) + prior) / (total - 1) / width)
        candidates.append((score, width, np.pad((counts + prior) / total / width, 1)))
    _, width, heights = max(candidates, key=lambda candidate: candidate[0])

    def evaluate(points):
        bins = np.clip(np.floor((points[:, 0] - start) / width) + 1, 0, len(heights) - 1)
        return np.log(np.maximum(heights[bins.astype(int)], 1e-300))

    return evaluate


def add_background(log_density, X):
    """Give a univariate peer a wide term like SharpDensity's, so no test row has density zero."""
    weight = 0.5 / len(X)
    background = student(4, np.median(X), 2 * X.std())
    return lambda points: np.logaddexp(
        np.log1p(-weight) + log_density(points), np.log(weight) + background.logpdf(points[:, 0])
    )


def fit_gaussian(X):
    return multivariate_normal(X.mean(axis=0), np.atleast_2d(np.cov(X.T))).logpdf


@standardize_input
def fit_sklearn_kde(X):
    """The bandwidth has the best five-fold likelihood. A single leaf makes the sums exact."""
    grid = {"bandwidth": np.geomspace(0.01, 2, 20)}
    folds = KFold(5, shuffle=True, random_state=0)
    return GridSearchCV(KernelDensity(leaf_size=len(X)), grid, cv=folds).fit(X).score_samples


@standardize_input
def fit_statsmodels_kde(X):
    """A bandwidth a column, by leave-one-out likelihood where that takes under a minute."""
    from statsmodels.nonparametric.kernel_density import KDEMultivariate

    rule = "cv_ml" if X.size <= 1500 and X.shape[1] <= 5 else "normal_reference"
    with warnings.catch_warnings(action="ignore"):
        kde = KDEMultivariate(X, "c" * X.shape[1], bw=rule)
    return lambda points: np.log(np.maximum(kde.pdf(points), 1e-300))


@standardize_input
def fit_kdepy_kde(X):
    """The FFT estimate, with the improved Sheather-Jones bandwidth on one column.

    KDEpy chooses no bandwidth for two columns, so there it gets Scott's.
    """
    from KDEpy import FFTKDE

    if X.shape[1] > 2:
        raise ValueError("The grid is too large.")
    one_column = X.shape[1] == 1
    with warnings.catch_warnings(action="ignore"):
        kde = FFTKDE(bw="ISJ" if one_column else len(X) ** (-1 / 6)).fit(X)
        grid, heights = kde.evaluate(2**14 if one_column else 1024)
    axes = [np.unique(column) for column in grid.reshape(len(grid), -1).T]
    heights = heights.reshape([len(axis) for axis in axes])
    between = RegularGridInterpolator(axes, heights, bounds_error=False, fill_value=0.0)
    return lambda points: np.log(np.maximum(between(points), 1e-16))


@standardize_input
def fit_bic_mixture(X):
    """The Gaussian mixture of least BIC, searched until three sizes in a row are worse."""
    fits = []
    for size in (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24, 30, 40, 50):
        if size > len(X) / 3 or (fits and len(fits) - np.argmin([bic for bic, _ in fits]) > 3):
            break
        with warnings.catch_warnings(action="ignore"):
            mixture = GaussianMixture(size, n_init=2, tol=1e-4, random_state=0).fit(X)
        fits.append((mixture.bic(X), mixture))
    return min(fits, key=lambda fit: fit[0])[1].score_samples


@standardize_input
def fit_lscv_kde(X):
    """The Gaussian KDE whose bandwidth has the least leave-one-out L2 loss.

    The search shares no code with sharpfit. `StandardKDE` only adds up the kernels.
    """
    count, dimension = X.shape
    pair_sum = _make_binned_pair_sum(X[:, 0]) if dimension == 1 else _make_exact_pair_sum(X)

    def compute_loss(log_width):
        width = np.exp(log_width)
        peak = (2 * np.pi * width**2) ** (-dimension / 2)
        square = pair_sum(np.sqrt(2) * width) / count**2 / 2 ** (dimension / 2)
        return peak * (square - 2 * (pair_sum(width) - count) / (count * (count - 1)))

    scale = min(1, np.mean(np.subtract(*np.percentile(X, [75, 25], axis=0))) / 1.349)
    grid = np.log(scale * count ** (-1 / (dimension + 4))) + np.linspace(-5, 1.2, 32)
    best = grid[np.argmin([compute_loss(log_width) for log_width in grid])]
    best = minimize_scalar(compute_loss, bounds=(best - 0.2, best + 0.2), options={"xatol": 0.01}).x
    return StandardKDE(float(np.exp(best))).fit(X).score_samples


def _make_exact_pair_sum(X):
    squares = pdist(X, "sqeuclidean")
    return lambda width: len(X) + 2 * np.exp(np.maximum(squares / (-2 * width**2), -100)).sum()


def _make_binned_pair_sum(x):
    gaps = np.diff(np.sort(x))
    kernel = np.exp(-0.5 * (np.arange(-200, 201) / 32) ** 2)

    def pair_sum(width):
        # Closing the gaps that no kernel spans keeps the grid short on heavy tails.
        position = np.r_[0, np.cumsum(np.minimum(gaps / width, 7))] * 32
        cell = position.astype(int)
        part = position % 1
        counts = np.bincount(np.r_[cell, cell + 1], np.r_[1 - part, part])
        return counts @ fftconvolve(counts, kernel)[200:-200]

    return pair_sum


def run_admm(gram, h, bound, tolerance, rho, max_iter=10_000):
    """The paper's solver: ADMM with a projection on the l1 ball, until both residuals are small.

    The linear step is one product with a matrix inverted in advance. Returns the weights and steps.
    """
    inverse = np.linalg.inv(2 * gram + rho * np.eye(len(h)))
    weights, dual = np.zeros((2, len(h)))
    for step in range(1, max_iter + 1):
        free = inverse @ (2 * h + rho * (weights - dual))
        before = weights
        weights = _project_on_ball(free + dual, bound)
        dual += free - weights
        if max(np.linalg.norm(free - weights), rho * np.linalg.norm(weights - before)) < tolerance:
            return weights, step
    return weights, max_iter


def _project_on_ball(vector, bound):
    sizes = np.sort(np.abs(vector))[::-1]
    threshold = max(0, ((np.cumsum(sizes) - bound) / np.arange(1, len(sizes) + 1)).max())
    return np.sign(vector) * np.maximum(np.abs(vector) - threshold, 0)
