"""Fills the disk cache of compiled functions ahead of the first fit."""

import warnings
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

import sharpfit
from sharpfit._core.compile_cache import find_writable_directory
from sharpfit.fused.edges import make_grid_edges
from sharpfit.neighbors.borders import mark_border_points
from sharpfit.regression.sharp.spatial.barriers import Barriers

_ROW_COUNT = 200


def compile_all() -> Path:
    """Compile every numerical function and cache it on disk, for example in a container image.

    It fits each kind of model to a small synthetic sample. The cache is specific to the CPU model
    and to the installed versions. The environment variable NUMBA_CACHE_DIR sets its location.

    Returns
    -------
    pathlib.Path
        The cache directory.

    Raises
    ------
    OSError
        If no cache directory is writable.

    Examples
    --------
    >>> compile_all().is_dir()  # doctest: +SKIP
    True
    """
    directory = find_writable_directory()
    rng = np.random.default_rng(0)
    X = rng.random((_ROW_COUNT, 16))
    y = 3.0 * (X[:, 0] > 0.5) + X[:, 1] + rng.normal(0, 0.3, _ROW_COUNT)
    with warnings.catch_warnings(action="ignore"):
        _run_solvers(y)
        _run_graph_estimators(X, y)
        _run_sharp_estimators(X, y, rng)
        _run_densities(X, rng)
    return directory


def _run_solvers(y: np.ndarray) -> None:
    chain = make_grid_edges(y.shape)
    for edges in (chain, chain[::-1], make_grid_edges((10, len(y) // 10))):
        for loss in ("squared_error", "quantile"):
            sharpfit.fused_lasso_path(y, edges, [0.2, 0.3], loss=loss)
    # A large, smooth graph is cut in bands.
    sharpfit.fused_lasso(np.linspace(0, 1, 240**2), make_grid_edges((240, 240)), 0.1)
    # A smooth series makes the chain solver switch to its second algorithm.
    for weight in (None, 1.0):
        sharpfit.fused_lasso(np.linspace(0, 1, len(y)), None, 1, sample_weight=weight)


def _run_graph_estimators(X: np.ndarray, y: np.ndarray) -> None:
    for estimator in (sharpfit.KNNFusedLasso, sharpfit.RadiusFusedLasso):
        for metric in ("euclidean", "manhattan", "chebyshev"):
            for rows, periods in ((X, None), (X[:, :2], None), (X[:, :2], {0: 1.0})):
                estimator(alpha=[0.1, 1], metric=metric, periods=periods).fit(rows, y).predict(rows)
        for distances in (cdist(X, X), sparse.csr_array(cdist(X, X))):
            estimator(alpha=[0.1, 1], metric="precomputed").fit(distances, y).predict(distances)


def _run_sharp_estimators(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> None:
    rows = X[:, :3]
    product = 30 * (X[:, 1] - 0.5) * (X[:, 2] - 0.5)
    counts = rng.poisson(1 + np.abs(y))
    for family, target, weight in (
        ("gaussian", y + product, None),
        ("poisson", counts, None),
        ("binomial", rng.binomial(20, rng.beta(1 + counts, 2)) / 20, np.full(len(y), 20)),
    ):
        model = sharpfit.SharpRegressor(family=family).fit(rows, target, sample_weight=weight)
        model.trend_terms(rows)
        model.predict_interval(rows)
        distribution = model.predict_distribution(rows)
        distribution.cdf(target)
        distribution.std()
    # Region polygons and a fit with barriers need the optional Shapely.
    mark_border_points(X[:, :2].copy(), counts)
    barriers = Barriers(X[:2, :4].copy(), (0, 1), None, 0)
    barriers.mark_blocked(X[:, :2], X[:, :2].copy(), np.zeros((len(X), 2), np.int64))


def _run_densities(X: np.ndarray, rng: np.random.Generator) -> None:
    values = rng.lognormal(size=(10 * _ROW_COUNT, 1))
    correlated = rng.normal(size=(_ROW_COUNT, 3)).cumsum(axis=1)
    for rows in (values, values.round(1), X[:, :2], correlated):
        model = sharpfit.SharpDensity().fit(rows)
        model.pdf(rows)
        model.sample(20, random_state=0)
        model.density_.signed.compute_squared_norm()
        if rows.shape[1] == 1:
            model.cdf(rows)
    for estimator in (sharpfit.FixedBandwidthKDE, sharpfit.StandardKDE, sharpfit.VariableKDE):
        for rows in (X[:, :1], X[:, :2]):
            estimator().fit(rows).pdf(rows)
