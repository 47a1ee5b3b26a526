"""The checks of a regression: observed against predicted targets, and the tuning curve."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from sharpfit._protocols import HasCrossValidatedPredictions, HasTuningPath
from sharpfit.plot.display import (
    BLUE,
    ORANGE,
    Display,
    add_footnote,
    get_target_name,
    label_axis,
    read_target,
    report_subsampling,
    scatter_rows,
    subsample_rows,
)


@dataclass
class ObservedDisplay(Display):
    """Observed against predicted values.

    Parameters
    ----------
    observed, predicted : ndarray of shape (n_rows,)
        The targets and their predictions.
    names : tuple of str
        The labels of the horizontal and vertical axes.
    """

    observed: np.ndarray
    predicted: np.ndarray
    names: tuple[str, str] = ("predicted y", "observed y")

    @classmethod
    def from_estimator(cls, model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Self:
        """Draw targets against their predictions.

        Parameters
        ----------
        model : estimator
            A fitted regressor.
        X : array-like or data frame of shape (n_rows, n_features), or None
            The rows to predict. None uses the cross-validated predictions of the training rows, or
            the fitted values if the model has none.
        y : array-like of shape (n_rows,)
            The targets.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on; by default those of a new figure.

        Returns
        -------
        ObservedDisplay
            The drawn display.

        Examples
        --------
        >>> import sharpfit
        >>> X, y, _ = sharpfit.datasets.make_scenario(1, 200, random_state=0)
        >>> model = sharpfit.KNNFusedLasso(5, alpha=1.0).fit(X, y)
        >>> sharpfit.plot.ObservedDisplay.from_estimator(model, X, y).names
        ('predicted y', 'observed y')
        """
        name = get_target_name(y)
        is_validated = isinstance(model, HasCrossValidatedPredictions)
        if X is not None:
            predicted = model.predict(X)
            source = "predicted"
        elif is_validated and np.isfinite(model.cv_predictions_).any():
            predicted = model.cv_predictions_
            source = "cross-validated"
        else:
            predicted = model.fitted_values_
            source = "fitted"
        is_known = np.isfinite(predicted)
        observed = read_target(y, len(predicted))[is_known]
        predicted = predicted[is_known]
        return cls(observed, predicted, (f"{source} {name}", f"observed {name}")).plot(ax)

    def _draw(self, ax: Axes) -> None:
        rows = subsample_rows(len(self.observed))
        if np.isin(self.observed, (0, 1)).all():
            # Binary targets are drawn as a calibration curve: the mean of each bin.
            bins = np.array_split(np.argsort(self.predicted), np.clip(len(rows) // 50, 2, 25))
            means = (
                [side[part].mean() for part in bins] for side in (self.predicted, self.observed)
            )
            ax.plot(*means, "o", color=BLUE)
            add_footnote(ax, f"means of {len(bins)} equal bins")
        else:
            scatter_rows(ax, self.predicted[rows], self.observed[rows], BLUE)
            report_subsampling(ax, len(rows), len(self.observed))
        middle = float(np.median(self.predicted[rows]))
        ax.axline((middle, middle), slope=1, color="0.2", linewidth=0.8)
        label_axis(ax.xaxis, self.names[0])
        label_axis(ax.yaxis, self.names[1])


@dataclass
class TuningCurveDisplay(Display):
    """The error at each penalty tried, with its standard error over the folds.

    Parameters
    ----------
    alphas : ndarray of shape (n_alphas,)
        The penalties.
    errors : ndarray of shape (n_alphas, n_folds)
        The error of each penalty in each fold.
    chosen : float
        The selected penalty.
    name : str
        The label of the vertical axis.
    root : bool
        Whether to draw the square root of the errors, which is in the target's units.
    """

    alphas: np.ndarray
    errors: np.ndarray
    chosen: float
    name: str = "cross-validated RMSE"
    root: bool = True

    @classmethod
    def from_estimator(cls, model: Any, *, ax: Axes | None = None) -> Self:
        """Draw the tuning curve of a model whose penalty was tuned.

        Parameters
        ----------
        model : estimator
            A fitted regressor.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on; by default those of a new figure.

        Returns
        -------
        TuningCurveDisplay
            The drawn display.

        Examples
        --------
        >>> import sharpfit
        >>> X, y, _ = sharpfit.datasets.make_scenario(1, 200, random_state=0)
        >>> model = sharpfit.KNNFusedLasso(5).fit(X, y)
        >>> sharpfit.plot.TuningCurveDisplay.from_estimator(model).name
        'cross-validated RMSE'
        """
        if not has_tuning_curve(model):
            raise ValueError("The penalty of this model was not tuned, so it has no tuning curve.")
        name = "cross-validated RMSE"
        parameters = model.get_params()
        if parameters.get("family", "gaussian") != "gaussian":
            name = "cross-validated deviance"
        elif parameters.get("link") == "log":
            name = "log-scale cross-validated RMSE"
        elif parameters.get("criterion") == "sure":
            name = "estimated MSE"  # which can be negative
        root = name.endswith("RMSE")
        return cls(model.alphas_, model.mse_path_, model.alpha_, name, root).plot(ax)

    def _draw(self, ax: Axes) -> None:
        fold_count = self.errors.shape[1]
        standard_error = self.errors.std(axis=1) / np.sqrt(max(1, fold_count - 1))
        band = self.errors.mean(axis=1) + np.outer([-1, 0, 1], standard_error)
        low, mean, high = np.sqrt(np.maximum(band, 0)) if self.root else band
        ax.fill_between(self.alphas, low, high, color=BLUE, alpha=0.15, linewidth=0)
        ax.plot(self.alphas, mean, ".-", color=BLUE)
        ax.axvline(self.chosen, color=ORANGE, linestyle="--", label="chosen")
        if 0 < 20 * self.alphas.min() < self.alphas.max():
            ax.set_xscale("log")
        label_axis(ax.xaxis, "penalty alpha")
        label_axis(ax.yaxis, self.name)
        ax.legend(frameon=False)


def has_tuning_curve(model: Any) -> bool:
    """Return whether the model was tuned over several penalties."""
    return (
        isinstance(model, HasTuningPath) and model.mse_path_ is not None and len(model.alphas_) > 1
    )
