"""Probabilities, moments, marginals and conditionals of a fitted density estimator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from sharpfit.density.estimators.base import INTEGRATION_DRAWS, BaseDensity, make_generator
from sharpfit.density.model.confidence import compute_confidence_band
from sharpfit.density.model.distribution import Density
from sharpfit.density.model.projection import compute_conditional, compute_marginal
from sharpfit.density.model.univariate import UnivariateDistribution


class QueryableDensity(BaseDensity):
    """`BaseDensity` with the queries. The four density estimators derive from it."""

    def _get_univariate(self, method: str) -> UnivariateDistribution:
        self._check_fitted()
        if self.n_features_in_ != 1:
            raise ValueError(
                f"{method} needs a density of one column; got {self.n_features_in_}. "
                "Call marginal(column) first."
            )
        return self.density_.univariate

    def cdf(self, x: ArrayLike) -> Any:
        """Compute the probability of a value of at most `x`, for a density of one column.

        Parameters
        ----------
        x : scalar, or array-like of shape (n,) or (n, 1)

        Returns
        -------
        float or ndarray of shape (n,)

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[-1.0], [1.0]])
        >>> round(model.cdf(0.0), 3)
        0.5
        """
        distribution = self._get_univariate("cdf")
        values = self._encode_values(x, "x").astype(np.float64)
        return _match_shape(distribution.compute_cdf(values, self.n_jobs), x)

    def sf(self, x: ArrayLike) -> Any:
        """Compute the probability of a value above `x`, for a density of one column.

        Parameters
        ----------
        x : scalar, or array-like of shape (n,) or (n, 1)

        Returns
        -------
        float or ndarray of shape (n,)
            1 - `cdf(x)`, without cancellation in a power-law tail.

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[-1.0], [1.0]])
        >>> round(model.sf(1.0), 3)
        0.261
        """
        distribution = self._get_univariate("sf")
        values = self._encode_values(x, "x").astype(np.float64)
        return _match_shape(distribution.compute_cdf(values, self.n_jobs, is_upper=True), x)

    def ppf(self, q: ArrayLike) -> Any:
        """Compute quantiles, the inverse of `cdf`, for a density of one column.

        Parameters
        ----------
        q : float, or array-like of shape (n,) or (n, 1)
            Probabilities from 0 to 1.

        Returns
        -------
        float or ndarray of shape (n,)

        Examples
        --------
        >>> from sharpfit import SharpDensity
        >>> model = SharpDensity().fit(np.random.default_rng(0).normal(size=(2000, 1)))
        >>> model.ppf([0.16, 0.84]).round(1)
        array([-1.,  1.])
        """
        distribution = self._get_univariate("ppf")
        levels = _check_probabilities(q, "q", is_closed=True)
        return _match_shape(distribution.compute_quantiles(levels, self.n_jobs), q)

    def expected_shortfall(self, q: ArrayLike) -> Any:
        """Compute the mean of the largest 1 - `q` of the distribution of one column.

        Parameters
        ----------
        q : float, or array-like of shape (n,) or (n, 1)
            Probabilities strictly between 0 and 1.

        Returns
        -------
        float or ndarray of shape (n,)
            Infinite if the fitted tail has no mean.

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[-1.0], [1.0]])
        >>> round(model.expected_shortfall(0.5), 2)
        1.17
        """
        distribution = self._get_univariate("expected_shortfall")
        levels = _check_probabilities(q, "q")
        return _match_shape(distribution.compute_expected_shortfall(levels), q)

    def mean(self) -> Any:
        """Compute the mean of each column. A periodic column is cut at the start of its period.

        Returns
        -------
        float for one column, or ndarray of shape (n_features,)
            Infinite or NaN if the fitted tails have no mean.

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[0.0, 0.0], [10.0, 20.0]])
        >>> model.mean().round(3)
        array([ 5., 10.])
        """
        means = [distribution.mean for distribution in self._get_marginal_distributions()]
        return np.array(means) if len(means) > 1 else means[0]

    def std(self) -> Any:
        """Compute the standard deviation of each column.

        Returns
        -------
        float for one column, or ndarray of shape (n_features,)
            Infinite if the fitted tails have no variance.

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[-1.0], [1.0]])
        >>> round(model.std(), 3)
        1.414
        """
        stds = [distribution.std for distribution in self._get_marginal_distributions()]
        return np.array(stds) if len(stds) > 1 else stds[0]

    def _get_marginal_distributions(self) -> list[UnivariateDistribution]:
        self._check_fitted()
        return [compute_marginal(self.density_, [i]).univariate for i in range(self.n_features_in_)]

    def confidence_band(self, x: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Compute pointwise confidence limits of the true density of one column.

        Parameters
        ----------
        x : scalar, or array-like of shape (n,) or (n, 1)
        coverage : float, default=0.9
            The probability that the band contains the true density at any one point.

        Returns
        -------
        ndarray of shape (n, 2)
            The lower and the upper limit, which contain `pdf(x)`.

        Examples
        --------
        >>> from sharpfit import SharpDensity
        >>> model = SharpDensity().fit(np.random.default_rng(0).normal(size=(2000, 1)))
        >>> ((lower, upper),) = model.confidence_band(0.0, coverage=0.95)
        >>> bool(lower < 0.399 < upper)
        True
        """
        self._get_univariate("confidence_band")
        (coverage,) = _check_probabilities([coverage], "coverage")
        if not self.density_.histograms:
            raise ValueError(
                "confidence_band needs the training counts, which a conditional density and a "
                "model file of version 1 do not have. Fit the rows of interest instead."
            )
        values = self._encode_values(x, "x").astype(np.float64)
        return compute_confidence_band(self.density_, values, coverage)

    def contour_levels(self, probabilities: ArrayLike) -> Any:
        """Compute the values of `pdf` that bound the highest-density regions.

        Parameters
        ----------
        probabilities : float or array-like of shape (n,)
            The probability inside each region, strictly between 0 and 1.

        Returns
        -------
        float or ndarray of shape (n,)
            Each region is where `pdf` is at least its level.

        Examples
        --------
        >>> from sharpfit import SharpDensity
        >>> model = SharpDensity().fit(np.random.default_rng(0).normal(size=(2000, 1)))
        >>> round(model.contour_levels(0.95), 2)
        0.06
        """
        self._check_fitted()
        levels = _check_probabilities(probabilities, "probabilities")
        draws = self.density_.sample_continuous(INTEGRATION_DRAWS, make_generator(0), self.n_jobs)
        return _match_shape(np.quantile(self.pdf(draws), 1 - levels), probabilities)

    def marginal(self, columns: Any) -> Self:
        """Integrate out the other columns, without refitting.

        Parameters
        ----------
        columns : str, int or list of them
            The names or indices of the columns to keep, in the order of the result.

        Returns
        -------
        estimator
            A fitted estimator of the same class.

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[0.0, 0.0], [10.0, 20.0]])
        >>> round(model.marginal(1).mean(), 3)
        10.0
        """
        self._check_fitted()
        kept = self.encoder_.find_columns(columns, "columns")
        if not 0 < len(kept) == len(set(kept)):
            raise ValueError(f"columns must name at least one column, each once; got {columns!r}.")
        return self._select_columns(compute_marginal(self.density_, kept), kept)

    def conditional(self, values: Mapping[Any, Any]) -> Self:
        """Condition on the values of some columns, without refitting.

        Parameters
        ----------
        values : dict
            The value of each given column, by name or index.

        Returns
        -------
        estimator
            A fitted estimator of the same class, over the other columns in their order.

        Examples
        --------
        >>> from sharpfit import StandardKDE
        >>> model = StandardKDE(bandwidth=1).fit([[0.0, 0.0], [10.0, 20.0]])
        >>> round(model.conditional({0: 10.0}).mean(), 3)
        20.0
        """
        self._check_fitted()
        if not isinstance(values, Mapping):
            raise ValueError(f"values must be a dict from column to value; got {values!r}.")
        given = self.encoder_.find_columns(list(values), "values")
        if not 0 < len(given) == len(set(given)) < self.n_features_in_:
            raise ValueError(
                f"values must give some columns, each once, but not all; got {values}."
            )
        density = self.density_
        point = np.empty(len(given))
        for position, (index, value) in enumerate(zip(given, values.values(), strict=True)):
            (point[position],) = self.encoder_.encode_column([value], index)
            is_inside = density.low[index] <= point[position] <= density.high[index]
            if not np.isfinite(point[position]) or not (is_inside or density.periods[index]):
                raise ValueError(
                    f"{self.encoder_.describe_column(index)} must be finite and within its bounds "
                    f"({density.low[index]:g}, {density.high[index]:g}); got {value!r}."
                )
        kept = [index for index in range(self.n_features_in_) if index not in given]
        return self._select_columns(compute_conditional(density, given, point), kept)

    def _select_columns(self, density: Density, kept: list[int]) -> Self:
        """Return a fitted copy with `density`, whose columns are the columns `kept` of this one."""
        encoder = self.encoder_
        has_coordinates = set(encoder.coordinates) <= set(kept)
        selected = clone(self)
        vars(selected).update({k: v for k, v in vars(self).items() if k.endswith("_")})
        selected.density_ = density
        selected.n_features_in_ = len(kept)
        selected.encoder_ = replace(
            encoder,
            names=encoder.names and tuple(encoder.names[index] for index in kept),
            kinds=tuple(encoder.kinds[index] for index in kept),
            levels=((),) * len(kept),
            time_zones=tuple(encoder.time_zones[index] for index in kept),
            periods=encoder.periods[kept],
            coordinates=tuple(map(kept.index, encoder.coordinates)) if has_coordinates else (),
            georeference=encoder.select_georeference(kept),
        )
        for name in ("feature_names_in_", "bandwidth_", "jitter_"):
            if isinstance(value := vars(self).get(name), np.ndarray):
                is_scalar = len(kept) == 1 and name != "feature_names_in_"
                setattr(selected, name, float(value[kept[0]]) if is_scalar else value[kept])
        # The parameters that refer to columns must describe the new columns, in case of a refit.
        parameters = {
            "bounds": list(zip(density.low.tolist(), density.high.tolist(), strict=True)),
            "periods": [period or None for period in density.periods.tolist()],
            "coordinates": selected.encoder_.coordinates or None,
        }
        current = self.get_params()
        return selected.set_params(
            **{name: value for name, value in parameters.items() if current.get(name) is not None}
        )

    @property
    def modes_(self) -> np.ndarray:
        """The positions of the peaks in ascending order, for a density of one column."""
        if self.density_.periods.size != 1:
            raise AttributeError("modes_ needs a density of one column.")
        return self.density_.univariate.modes


def _check_probabilities(values: ArrayLike, name: str, *, is_closed: bool = False) -> np.ndarray:
    levels = np.asarray(values, np.float64)
    if levels.ndim > 2 or levels.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be a scalar or a vector; got shape {levels.shape}.")
    is_valid = (levels >= 0) & (levels <= 1) if is_closed else (levels > 0) & (levels < 1)
    if not is_valid.all():
        raise ValueError(f"{name} must lie between 0 and 1; got {levels[~is_valid].flat[0]:g}.")
    return levels.ravel()


def _match_shape(values: np.ndarray, argument: Any) -> Any:
    return values if np.ndim(argument) else float(values[0])
