"""Figures of fitted models, after scikit-learn's Display convention.

`SomeDisplay.from_estimator(model, X, ax=ax)` computes and draws; `display.plot(ax)` draws again;
`ax_` and `figure_` hold the result. `overview` chooses the displays that suit a model.
"""

from sharpfit.plot.density import DensityCurveDisplay
from sharpfit.plot.density_map import DensityContourDisplay, RelativeRiskDisplay
from sharpfit.plot.diagnostics import ObservedDisplay, TuningCurveDisplay
from sharpfit.plot.fit_curve import FitCurveDisplay
from sharpfit.plot.layout import overview
from sharpfit.plot.regions import RegionMapDisplay
from sharpfit.plot.trend import TrendDisplay
from sharpfit.plot.uncertainty import CalibrationDisplay, UncertaintyMapDisplay

__all__ = [
    "CalibrationDisplay",
    "DensityContourDisplay",
    "DensityCurveDisplay",
    "FitCurveDisplay",
    "ObservedDisplay",
    "RegionMapDisplay",
    "RelativeRiskDisplay",
    "TrendDisplay",
    "TuningCurveDisplay",
    "UncertaintyMapDisplay",
    "overview",
]
