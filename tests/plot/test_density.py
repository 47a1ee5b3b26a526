import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from sharpfit import GroupedModel, SharpDensity
from sharpfit.plot import DensityCurveDisplay, overview


def test_two_curves_are_whole_and_distinct():
    ax = Figure().add_subplot()
    rng = np.random.default_rng(0)
    samples = rng.normal(0, 0.2, (300, 1)), rng.normal(9, 2, (300, 1))
    displays = [
        DensityCurveDisplay.from_estimator(SharpDensity().fit(X), X, ax=ax) for X in samples
    ]
    left, right, _, top = ax.axis()
    for display in displays:
        assert left <= display.x[0] < display.x[-1] <= right
        assert display.density.max() < top
    assert displays[0].line_.get_color() != displays[1].line_.get_color()


def test_long_tail_has_a_logarithmic_axis_with_unit_area():
    X = np.random.default_rng(0).lognormal(0, 2, (2000, 1))
    ax = Figure().add_subplot()
    display = DensityCurveDisplay.from_estimator(SharpDensity().fit(X), X, coverage=0.9, ax=ax)
    assert ax.get_xscale() == "log"
    assert np.trapezoid(display.density, np.log10(display.x)) == pytest.approx(1, abs=0.01)
    assert (np.diff(np.c_[display.band[:, 0], display.density, display.band[:, 1]]) >= 0).all()


def test_groups_share_one_axes():
    frame = pd.DataFrame({"shop": ["a", "b"] * 200, "x": np.random.default_rng(0).random(400)})
    (ax,) = overview(GroupedModel(SharpDensity(), "shop").fit(frame), frame, figure=Figure()).axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b"]
