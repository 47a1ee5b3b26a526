"""Writes the missing model fixtures of the current format version: python -m tests.models.write

Each holds generated rows and the model's results for them, which every later release must
reproduce. The files of a released version never change.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy.spatial.distance import cdist
from sklearn.base import clone

import sharpfit
from sharpfit import SharpRegressor
from sharpfit.storage import FORMAT_VERSION

ESTIMATORS = {
    "knn": (sharpfit.KNNFusedLasso(periods={"hour": 24}), ["a", "hour"]),
    "radius": (sharpfit.RadiusFusedLasso(metric="haversine"), ["a", "b"]),
    "precomputed": (sharpfit.KNNFusedLasso(metric="precomputed"), ["a", "b"]),
    "knn_huber": (sharpfit.KNNFusedLasso(loss="huber"), ["a", "b"]),
    "sharp": (SharpRegressor(), ["a", "b", "gappy", "town", "day"]),
    "poisson": (
        SharpRegressor(
            family="poisson", trend="linear", coordinates=("a", "b"), covariates=["hour", "town"]
        ),
        ["a", "b", "hour", "town"],
    ),
    "binomial": (SharpRegressor(family="binomial", trend="additive"), ["a", "b", "town"]),
    "regions": (SharpRegressor(n_regions=3, trend="none"), ["a", "b", "day"]),
    "additive": (
        SharpRegressor(trend="additive", periods={"hour": 24}),
        ["a", "b", "hour", "gappy", "code", "day"],
    ),
    "linear": (SharpRegressor(trend="linear", covariates=["b", "town"]), ["a", "b", "town"]),
    "density": (sharpfit.SharpDensity(bounds=[(0, None)]), ["spend"]),
    "density_2d": (sharpfit.SharpDensity(periods={"hour": 24}), ["a", "hour"]),
    "fixed": (sharpfit.FixedBandwidthKDE(), ["a", "b"]),
    "cauchy": (sharpfit.FixedBandwidthKDE(kernel="cauchy"), ["a"]),
    "box": (sharpfit.FixedBandwidthKDE(kernel="box"), ["a", "b"]),
    "standard": (sharpfit.StandardKDE(), ["a"]),
    "variable": (sharpfit.VariableKDE(), ["a"]),
    "interactions": (SharpRegressor(link="log"), ["a", "b", "town", "code"]),
    "barriers": (SharpRegressor(projected_coordinates=("a", "b"), n_regions=2), ["a", "b"]),
    "denoiser": (sharpfit.GraphFusedLasso(), ["a"]),
    "classifier": (sharpfit.SharpClassifier(), ["a", "town"]),
    "density_counts": (sharpfit.SharpDensity(), ["visits"]),
    "density_tail": (sharpfit.SharpDensity(), ["loss"]),
    "density_map": (sharpfit.SharpDensity(coordinates=("a", "b")), ["a", "b"]),
    "risk": (sharpfit.RelativeRisk(), ["a", "b"]),
    "grouped": (sharpfit.GroupedModel(sharpfit.KNNFusedLasso(3, 0.5), "town"), ["town", "a"]),
    "grouped_sharp": (sharpfit.GroupedModel(SharpRegressor(), "town"), ["town", "a"]),
}


def make_example_rows(row_count=140):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    X["hour"] = rng.uniform(0, 24, row_count)
    X["gappy"] = np.where(rng.random(row_count) < 0.1, np.nan, rng.lognormal(size=row_count))
    X["spend"] = np.where(rng.random(row_count) < 0.4, 0, rng.gamma(2, size=row_count))
    X["town"] = rng.choice(["Graz", "Lyon", "Zürich"], row_count)
    days = rng.integers(365, size=row_count).astype("m8[D]")
    X["day"] = np.datetime64("2024-01-01", "s") + days
    mean = 2 + 6 * (X["a"] > 0) + 4 * (X["town"] == "Lyon") + X["b"] ** 2
    y = rng.poisson(mean).astype(float)
    X["code"] = X["town"] + rng.choice(list("abcdef"), row_count)
    X["visits"] = rng.poisson(2, row_count)
    X["loss"] = rng.pareto(1.1, row_count)
    return X, y


def fit_example(name):
    """Return the fitted estimator `name`, and 20 rows that it was not fitted on."""
    estimator, columns = ESTIMATORS[name]
    X, y = make_example_rows(500 if name == "interactions" else 140)
    X = X[columns]
    if name == "denoiser":
        return clone(estimator).fit(y), X[:20]
    arguments = {}
    if name == "barriers":
        arguments["barriers"] = [shapely.LineString([(0, -3), (0, 1)])]
    if name == "precomputed":
        X = pd.DataFrame(cdist(X, X[20:])).add_prefix("d")
    if name in ("binomial", "risk"):
        y = 1.0 * (y > 6)
    if name == "classifier":
        y = np.digitize(y, [4, 9])
    if name == "interactions":
        y = np.exp((X["a"] > 0) * (X["b"] > 0) * (1 + (X["town"] == "Lyon")) + y / 100)
    return clone(estimator).fit(X[20:], y[20:], **arguments), X[:20]


def compute_answers(model, X):
    if isinstance(model, sharpfit.GraphFusedLasso):
        return model.fitted_values_
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if hasattr(model, "predict_interval"):
        return np.column_stack([model.predict(X), model.predict_interval(X)])
    return model.score_samples(X) if hasattr(model, "score_samples") else model.predict(X)


def compute_details(model, X):
    """Return a regressor's other documented results, by name."""
    details = {}
    for name in ("predict_trend", "predict_jumps", "trend_terms", "predict_region"):
        if hasattr(model, name):
            details[name] = getattr(model, name)(X).tolist()
    for name in ("fitted_values_", "labels_", "feature_importances_", "feature_scales_"):
        if hasattr(model, name):
            details[name] = getattr(model, name).tolist()
    if hasattr(model, "regions_"):
        for name, column in model.regions_.items():
            values = column if column.dtype.kind in "iuf" else column.astype(str)
            details[f"regions_.{name}"] = values.tolist()
    return details


def main():
    directory = Path(__file__).parent / f"v{FORMAT_VERSION}"
    directory.mkdir(exist_ok=True)
    for name in ESTIMATORS:
        if not (path := directory / f"{name}.npz").exists():
            model, X = fit_example(name)
            metadata = {
                "rows": (X.astype({"day": str}) if "day" in X else X).to_dict("list"),
                "answers": compute_answers(model, X).tolist(),
                "details": compute_details(model, X),
            }
            sharpfit.save(model, path, metadata=metadata)


if __name__ == "__main__":
    main()
