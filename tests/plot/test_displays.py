import io
from datetime import time

import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from matplotlib.figure import Figure

from sharpfit import (
    FixedBandwidthKDE,
    GroupedModel,
    KNNFusedLasso,
    SharpClassifier,
    SharpDensity,
    SharpRegressor,
    StandardKDE,
    plot,
)
from sharpfit.plot import RegionMapDisplay


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def sales():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "lat": random.uniform(59, 61, 400),
            "lon": random.uniform(9, 13, 400),
            "area": random.uniform(0, 10, 400),
            "town": random.choice(["Lyon", "Graz"], 400),
            "day": pd.date_range("2024-01-01", periods=400),
        }
    )
    effects = 10 * (table["lat"] > 60) + table["area"] + 3 * (table["town"] == "Lyon")
    return table.assign(price=effects + random.normal(0, 0.3, 400))


def get_color_at(ax, x, y):
    (image,) = ax.images
    left, right, bottom, top = image.get_extent()
    rows, columns, _ = image.get_array().shape
    row = (y - bottom) / (top - bottom) * rows
    column = (x - left) / (right - left) * columns
    return tuple(image.get_array()[int(row), int(column)])


def get_axis_labels(figure):
    return [(ax.get_xlabel(), ax.get_ylabel()) for ax in figure.axes if ax.get_xlabel()]


def test_map_has_north_up_and_the_aspect_of_its_latitude(sales, ax):
    X = sales[["lat", "lon"]]
    y = (sales["lat"] > 60).astype(float).rename("price")
    model = KNNFusedLasso(5, 1e-6, "haversine").fit(X, y)
    display = RegionMapDisplay.from_estimator(model, X, y, ax=ax)
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon", "lat")
    assert display.colorbar_.ax.get_ylabel() == "fitted price"
    assert ax.get_aspect() == pytest.approx(2, rel=0.01)
    for latitude, value in ((59.5, 0.0), (60.5, 1.0)):
        assert get_color_at(ax, 11, latitude) == colormaps["viridis"](value, bytes=True)


def test_map_is_contiguous_across_the_antimeridian_and_counts_outliers(ax):
    random = np.random.default_rng(0)
    longitude = (random.uniform(178, 182, 500) + 180) % 360 - 180
    latitude = random.random(500)
    latitude[0] = 80
    RegionMapDisplay(longitude, latitude, latitude, geographic=True).plot(ax)
    assert np.ptp(ax.get_xlim()) < 5
    assert np.ptp(ax.get_ylim()) < 2
    assert ax.get_title("right") == "1 row not shown"


@pytest.fixture(scope="module")
def planar_fit():
    """A smooth field, sampled everywhere but in the disk of radius 0.25 about (1, 0.5)."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({"north": random.random(500), "east": 2 * random.random(500)})
    X = X[np.hypot(X["east"] - 1, X["north"] - 0.5) > 0.25]
    y = np.sin(7 * X["east"]) * np.cos(6 * X["north"]) + random.normal(0, 0.05, len(X))
    return SharpRegressor(projected_coordinates=("east", "north")).fit(X, y), X


def test_planar_map_shows_the_prediction_at_each_pixel(planar_fit, ax):
    model, X = planar_fit
    display = RegionMapDisplay.from_estimator(model, X, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_aspect()) == ("east", "north", 1)
    np.testing.assert_array_equal(display.values, model.fitted_values_)
    points = pd.DataFrame({"north": np.linspace(0.1, 0.9, 30), "east": np.linspace(0.1, 0.6, 30)})
    expected = display.colorbar_.mappable.to_rgba(model.predict(points), bytes=True)
    colors = [get_color_at(ax, east, north) for north, east in points.to_numpy()]
    np.testing.assert_allclose(np.array(colors, int), expected, atol=8)


def test_uncertainty_map_is_darker_in_a_gap(planar_fit, ax):
    plot.UncertaintyMapDisplay.from_estimator(*planar_fit, ax=ax)
    in_gap, in_data = (np.sum(get_color_at(ax, east, 0.5), dtype=int) for east in (1, 0.4))
    assert in_gap < in_data - 200


def test_curve_is_the_fit(sales, ax):
    model = KNNFusedLasso(5, 1).fit(sales[["lat"]], sales["price"])
    plot.FitCurveDisplay.from_estimator(model, sales[["lat"]], sales["price"], ax=ax)
    order = np.argsort(sales["lat"].to_numpy())
    np.testing.assert_allclose(ax.lines[1].get_ydata(), model.fitted_values_[order])


@pytest.mark.parametrize(
    ("values", "label", "expected"),
    [
        (["2024-01-31", "2024-02-01"], "a", np.array(["2024-01-31", "2024-02-01"], "M8[us]")),
        (pd.to_timedelta([12, 36], "h"), "a (days)", [0.5, 1.5]),
        ([time(6), time(18)], "a (hours)", [6, 18]),
    ],
)
def test_axis_shows_the_values_as_the_model_reads_them(values, label, expected, ax):
    X = pd.DataFrame({"a": values})
    model = KNNFusedLasso(1, 0.0).fit(X, [0, 1])
    plot.FitCurveDisplay.from_estimator(model, X, [0, 1], ax=ax)
    assert ax.get_xlabel() == label
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), expected)


def test_label_spellings_share_one_bar(sales, ax):
    X = sales[["town"]].mask(sales["area"] < 2, sales["town"].str.upper(), axis=0)
    model = SharpRegressor().fit(X, sales["price"])
    plot.FitCurveDisplay.from_estimator(model, X, sales["price"], ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["Graz", "Lyon"]


def test_trends_show_slopes_and_the_effects_of_labels(sales, ax):
    X = sales[["lat", "lon", "area", "town"]]
    model = SharpRegressor(coordinates=("lat", "lon"), covariates=["area", "town"])
    model.fit(X, sales["price"])
    area = plot.TrendDisplay.from_estimator(model, X, "area", ax=ax)
    assert np.polyfit(area.x, area.term, 1)[0] == pytest.approx(1, abs=0.1)
    town = plot.TrendDisplay.from_estimator(model, X, "town", ax=Figure().add_subplot()).ax_
    assert [label.get_text() for label in town.get_xticklabels()] == ["Graz", "Lyon"]
    assert np.diff([bar.get_height() for bar in town.patches]) == pytest.approx(3, abs=0.3)


def test_observed_values_are_plotted_against_held_out_predictions(sales, ax):
    model = SharpRegressor().fit(sales[["lat", "area"]], sales["price"])
    plot.ObservedDisplay.from_estimator(model, None, sales["price"], ax=ax)
    predicted, observed = ax.lines[0].get_data()
    assert ax.get_xlabel() == "cross-validated price"
    assert np.mean((predicted - observed) ** 2) == pytest.approx(model.cv_mse_, rel=0.05)


def test_tuning_curve_is_the_mean_over_folds(sales, ax):
    model = KNNFusedLasso().fit(sales[["lat"]], sales["price"])
    plot.TuningCurveDisplay.from_estimator(model, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), model.mse_path_.mean(axis=1) ** 0.5)
    assert ax.lines[1].get_xdata()[0] == model.alpha_


def test_density_lies_over_its_histogram_and_above_its_weights(sales, ax):
    model = FixedBandwidthKDE().fit(sales[["price"]])
    display = plot.DensityCurveDisplay.from_estimator(model, sales[["price"]], ax=ax)
    x, density = display.line_.get_data()
    np.testing.assert_allclose(density, model.pdf(x))
    heights, edges = display.histogram
    assert heights @ np.diff(edges) == pytest.approx(1)
    assert sum(len(stems.get_segments()) for stems in ax.collections) == len(display.weights[0]) > 0


def test_rounded_values_and_point_masses_cause_no_artifacts(ax):
    random = np.random.default_rng(0)
    rounded = random.uniform(0, 4, (5000, 1)).round(1)
    display = plot.DensityCurveDisplay.from_estimator(StandardKDE().fit(rounded), rounded, ax=ax)
    heights, edges = display.histogram
    np.testing.assert_allclose(heights[(edges[:-1] > 0.1) & (edges[1:] < 3.9)], 0.25, rtol=0.35)
    spend = random.gamma(3, size=(2000, 1)) * (random.random((2000, 1)) < 0.7)
    display = plot.DensityCurveDisplay.from_estimator(SharpDensity().fit(spend), spend, ax=ax)
    assert display.point_masses == ((0, pytest.approx(0.3, abs=0.03)),)
    assert display.density.max() < 0.3


def test_contours_hold_the_stated_probabilities(ax):
    X = np.random.default_rng(0).normal(size=(3000, 2)) * [1, 100]
    model = SharpDensity().fit(X)
    display = plot.DensityContourDisplay.from_estimator(model, X, ax=ax)
    probabilities = [np.mean(model.pdf(X) >= level) for level in display.levels]
    assert probabilities == pytest.approx([0.95, 0.75, 0.5, 0.25], abs=0.04)


@pytest.mark.parametrize(
    ("estimator", "columns", "x_labels"),
    [
        (KNNFusedLasso(5, 1), ["lat"], ["lat", "fitted price"]),
        (KNNFusedLasso(5), ["lat", "area"], ["lat", "fitted price", "penalty alpha"]),
        (KNNFusedLasso(5, 1), ["lat", "lon", "area"], ["fitted price"]),
        (SharpRegressor(trend="none", alpha=1), ["day"], ["day", "cross-validated price"]),
        (SharpRegressor(trend="none", alpha=1), ["town"], ["town", "cross-validated price"]),
        (SharpRegressor(), ["lat", "lon"], ["lat", "cross-validated price", "lat"]),
        (SharpDensity(), ["price", "lat", "area"], ["price", "lat", "area"]),
        (GroupedModel(SharpDensity(), "town"), ["town", "price"], ["price"]),
        (GroupedModel(KNNFusedLasso(5, 1), "town"), ["lon", "lat", "town"], ["lon", "lon"]),
    ],
)
def test_overview_suits_the_model(sales, estimator, columns, x_labels):
    model = estimator.fit(sales[columns], sales["price"])
    figure = plot.overview(model, sales[columns], sales["price"], figure=Figure())
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert [x for x, _ in get_axis_labels(figure)] == x_labels


def test_overview_has_a_panel_for_each_class(sales):
    y = pd.cut(sales["lat"], 3, labels=["a", "b", "c"]).rename("zone")
    model = SharpClassifier().fit(sales[["lat"]], y)
    figure = plot.overview(model, sales[["lat"]], y, figure=Figure())
    assert [ax.get_title("left") for ax in figure.axes] == ["zone = a", "zone = b", "zone = c"]


def test_band_holds_nine_tenths_of_the_rows(sales, ax):
    model = SharpRegressor().fit(sales[["lat"]], sales["price"])
    display = plot.FitCurveDisplay.from_estimator(model, sales[["lat"]], sales["price"], ax=ax)
    (outline,) = ax.collections[0].get_paths()
    fraction = outline.contains_points(sales[["lat", "price"]].to_numpy()).mean()
    assert fraction == pytest.approx(0.9, abs=0.04)
    np.testing.assert_allclose(display.band, model.predict_interval(sales[["lat"]]))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_calibration_follows_the_diagonal_unless_the_targets_shift(family, ax):
    random = np.random.default_rng(0)
    X = random.random((3000, 1))
    y = random.poisson(1 + 3 * X[:, 0]) if family == "poisson" else random.normal(X[:, 0])
    model = SharpRegressor(family=family).fit(X[:1500], y[:1500])
    for shift in (0, 2):
        plot.CalibrationDisplay.from_estimator(model, X[1500:], y[1500:] + shift, ax=ax)
    calibrated, shifted = (np.abs(np.subtract(*ax.lines[it].get_data())).max() for it in (0, 3))
    assert calibrated < 0.06
    assert shifted > 0.3


def test_names_are_never_parsed_as_mathtext(sales):
    X = sales[["lat"]].set_axis(["from $ to $\\oops{ \x1b"], axis=1)
    figure = plot.overview(SharpDensity().fit(X), X, figure=Figure())
    figure.savefig(stream := io.StringIO(), format="svg")
    assert "\x1b" not in stream.getvalue()
    assert get_axis_labels(figure)[0][0].replace("\\$", "$") == "from $ to $\\oops{ \\x1b"


def test_target_of_durations_is_drawn_in_days(sales, ax):
    X = sales[["lat"]]
    y = pd.to_timedelta(sales["price"], unit="D")
    model = KNNFusedLasso(5, 1).fit(X, y)
    display = plot.ObservedDisplay.from_estimator(model, X, y, ax=ax)
    np.testing.assert_allclose(display.observed, sales["price"])


def test_unsuitable_display_names_the_cause(sales, ax):
    X = sales[["lat"]]
    y = sales["price"]
    model = KNNFusedLasso(5, 1).fit(X, y)
    for display, arguments, message in (
        (RegionMapDisplay, [X], "exactly two columns"),
        (plot.FitCurveDisplay, [X[:9], y[:9]], "400 rows that were fitted"),
        (plot.TuningCurveDisplay, [], "not tuned"),
        (plot.TrendDisplay, [X, "lat"], "has a trend; got a KNNFusedLasso"),
        (plot.CalibrationDisplay, [X, y], "SharpRegressor; got a KNNFusedLasso"),
        (plot.DensityCurveDisplay, [X], "density estimator; got a KNNFusedLasso"),
        (plot.ObservedDisplay, [X, y[:9]], "y has 9 values"),
        (plot.FitCurveDisplay, [X, y[:9]], "y has 9 values"),
    ):
        with pytest.raises(ValueError, match=message):
            display.from_estimator(model, *arguments, ax=ax)


@pytest.mark.parametrize(
    "convert_days", [lambda days: days, lambda days: pd.to_datetime(days, unit="D")]
)
def test_long_curve_keeps_its_narrowest_peak(convert_days):
    days = np.arange(50_000.0)
    fitted = (days > 20_000) + 5.0 * (days == 777) - 3.0 * (days == 40_001)
    x = pd.Series(convert_days(np.where(days == 5, np.nan, days)), name="day")
    (line,) = plot.FitCurveDisplay(x, None, fitted).plot(Figure().add_subplot()).ax_.lines
    drawn = pd.Series(line.get_ydata(), line.get_xdata())
    assert len(drawn) < 7000
    assert (drawn.idxmax(), drawn.max(), drawn.idxmin(), drawn.min()) == (x[777], 5, x[40_001], -2)


def test_outlier_does_not_compress_the_curve(ax):
    x = pd.Series(np.append(np.linspace(0, 1, 499), 1000), name="x")
    plot.FitCurveDisplay(x, x.to_numpy(), x.to_numpy()).plot(ax)
    assert ax.get_xlim()[1] < 2
    assert ax.get_title("right") == "499 of 500 rows"
