"""The recommended density estimator."""

from typing import Any

import numpy as np

from sharpfit.columns import ColumnEncoder
from sharpfit.density.data.chunks import ChunkedRows
from sharpfit.density.data.subsample import Subsample
from sharpfit.density.data.support import find_support
from sharpfit.density.estimators.queries import QueryableDensity
from sharpfit.density.model.distribution import Density, make_normalized_density
from sharpfit.density.model.recording import PointMass
from sharpfit.density.multivariate.stacking import fit_multivariate
from sharpfit.density.univariate.fit import fit_univariate


class SharpDensity(QueryableDensity):
    """A sparse mixture of Gaussians of every width, with nothing to tune.

    It keeps narrow peaks and hard edges sharp and flat stretches smooth. It models rounding,
    heaping, counts and point masses, and on one column it extends heavy tails by a power law.

    Parameters
    ----------
    bounds : list of (low, high) or dict by column, default=None
        Limits of the values, with None for an open side.
    periods : dict by column, default=None
        The period of each column that wraps around, such as 24 for hours.
    coordinates : (latitude, longitude), default=None
        The names or indices of two columns in degrees. The density is then per square kilometre,
        and continuous across the date line.
    n_jobs : int, default=None
        The number of threads. None is every core that no outer pool has claimed.
    verbose : bool, default=False
        Whether to draw progress bars.

    Attributes
    ----------
    modes_ : ndarray of shape (n_modes,)
        The peaks of a density of one column.
    point_masses_ : tuple of PointMass
        The values that have a positive probability.
    centers_, widths_ : ndarray of shape (n_components, n_features)
    weights_ : ndarray of shape (n_components,)

    References
    ----------
    .. [1] E. Cruz Cortés and C. Scott (2017). Consistent Kernel Density Estimation with
       Non-Vanishing Bandwidth. https://arxiv.org/abs/1705.08921

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson(0.3, size=(1000, 1))
    >>> SharpDensity().fit(counts).ppf([0.5, 0.9])
    array([0., 1.])
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
    >>> round(SharpDensity().fit(X).conditional({0: 1.0}).mean(), 1)
    0.8
    """

    def __init__(
        self,
        *,
        bounds: Any = None,
        periods: Any = None,
        coordinates: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.bounds = bounds
        self.periods = periods
        self.coordinates = coordinates
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _fit_encoder(self, X: Any) -> ColumnEncoder:
        return ColumnEncoder.fit(
            X, self, numeric_only=True, periods=self.periods, coordinates=self.coordinates
        )

    def _fit_density(self, rows: ChunkedRows, sample: Subsample) -> Density:
        support = find_support(rows, sample)
        background_weight = 0.5 / (rows.total_weight / sample.unit + 1)
        background = sample.make_background(rows, background_weight)
        if len(sample.scale) == 1:
            return fit_univariate(rows, sample, support, background)
        return make_normalized_density(
            fit_multivariate(rows, sample, support, background),
            background,
            support.periods,
            point_masses=_measure_point_masses(sample),
            integer_steps=tuple(ties.integer_step for ties in sample.ties),
            discrete_columns=tuple(i for i, ties in enumerate(sample.ties) if ties.is_discrete),
        )

    @property
    def point_masses_(self) -> tuple[PointMass, ...]:
        """The values with a positive probability: each has `column`, `value`, `mass`, `radius`."""
        return self.density_.point_masses


def _measure_point_masses(sample: Subsample) -> tuple[PointMass, ...]:
    point_masses = []
    for column, ties in enumerate(sample.ties):
        for row in np.flatnonzero(ties.point_fractions):
            value = float(ties.values[row])
            mass = float(np.average(sample.points[:, column] == value, weights=sample.weights))
            point_masses.append(PointMass(column, value, mass, float(ties.radii[row])))
    return tuple(point_masses)
