from unittest import mock

import numpy as np
import pandas as pd
import pytest

import sharpfit
from sharpfit.regression.sharp.model import SharpModel


def test_columns_are_matched_by_name(run_command, sales):
    run_command("regress sales.csv --target price --features lat,area,town --model m.npz")
    new = sales[["town", "area", "id", "lat"]][:50]
    new.rename(columns=str.upper).to_excel("new.xlsx", index=False)
    result = run_command("predict m.npz new.xlsx --interval 0.8").table
    model = sharpfit.load("m.npz")
    X = new[["lat", "area", "town"]]
    assert list(result.columns) == [
        "TOWN",
        "AREA",
        "ID",
        "LAT",
        "prediction",
        "lower",
        "upper",
        "region",
        "outside",
    ]
    np.testing.assert_array_equal(result["region"], model.predict_region(X))
    np.testing.assert_allclose(result["prediction"], model.predict(X))
    np.testing.assert_allclose(result[["lower", "upper"]], model.predict_interval(X, 0.8))


def test_python_model_reads_labels_booleans_and_dates_from_a_file(run_command, sales):
    X = pd.DataFrame(
        {
            "code": sales["area"] // 10,
            "north": sales["lat"] > 50,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(sales["area"], "D"),
            "town": sales["town"],
        }
    )
    y = sales["price"] + 5 * (X["code"] == 3) + 3 * (X["town"] == "Lyon")
    model = sharpfit.SharpRegressor(categorical=["code"]).fit(X, y)
    sharpfit.save(model, "m.npz")
    X.to_csv("new.csv", index=False)
    result = run_command("predict m.npz new.csv").table
    np.testing.assert_allclose(result["prediction"], model.predict(X))


def test_unpredictable_rows_are_kept_and_counted(run_command, sales):
    run_command("density sales.csv --columns price --by town --model m.npz")
    new = pd.DataFrame({"town": ["Lyon", "Bern", None, "Graz"], "price": [14, 14, 14, None]})
    new.to_csv("new.csv", index=False)
    summary = run_command("predict m.npz new.csv -o out.csv --json").summary
    assert summary["left_out"] == {"no price": 1, "no town": 1, "a group without a model": 1}
    expected = [
        sharpfit.load("m.npz").models_["Lyon"].pdf(new[["price"]][:1])[0],
        np.nan,
        np.nan,
        np.nan,
    ]
    np.testing.assert_allclose(pd.read_csv("out.csv")["density"], expected)


def test_missing_values_and_unseen_labels_are_counted(run_command, sales):
    run_command("regress sales.csv --target price --features lat,town --model m.npz")
    new = {"id": range(4), "lat": [50.5, None, 50.5, None], "town": ["Lyon", "Lyon", "Bern", None]}
    pd.DataFrame(new).to_csv("new.csv", index=False)
    summary = run_command("predict m.npz new.csv -o out.csv --json").summary
    assert summary["predicted_with"] == {"no lat": 1, "unknown town": 1}
    assert summary["left_out"] == {"no values": 1}
    assert list(pd.read_csv("out.csv")["prediction"].isna()) == [False, False, False, True]


@pytest.mark.parametrize("by", ["", "--by town"])
def test_rows_outside_the_data_are_marked_and_reported_once(run_command, sales, by):
    run_command(f"regress sales.csv --target price --x lon --y lat {by} --model m.npz")
    sales.loc[:6, "lon"] *= 100
    sales.loc[7, "lon"] = np.nan
    sales.to_csv("new.csv", index=False)
    result = run_command("predict m.npz new.csv --interval 0.9 -o out.csv --json")
    assert result.summary["outside_the_data"] == 7
    assert result.summary["left_out"] == {"no lon": 1}
    assert result.stderr.count("\n") == result.stderr.count("7 of 300 rows lie outside") == 1
    assert np.flatnonzero(pd.read_csv("out.csv")["outside"].eq(True)).tolist() == list(range(7))


@pytest.mark.parametrize("by", ["", "--by town"])
def test_quantiles_and_exceedance_match_the_library(run_command, sales, by):
    request = "--quantiles 0.1,0.9 --exceed -1,15"
    run_command(
        f"regress sales.csv --target price --features lat {by} {request} -o a.csv --model m.npz"
    )
    run_command(f"predict m.npz sales.csv {request} -o b.csv")
    model = sharpfit.load("m.npz")
    X = sales[model.feature_names_in_]
    for written in map(pd.read_csv, ("a.csv", "b.csv")):
        quantiles = written[["quantile_0.1", "quantile_0.9"]]
        np.testing.assert_allclose(quantiles, model.predict_quantiles(X, quantiles=[0.1, 0.9]))
        assert (written["exceed_-1"] == 1).all()
        assert written["exceed_15"].mean() == pytest.approx((sales["price"] > 15).mean(), abs=0.03)


def test_explain_predicts_once_and_matches_the_library(run_command, sales):
    X = sales[["lat", "area"]]
    model = sharpfit.SharpRegressor(trend="linear").fit(X, sales["price"])
    sharpfit.save(model, "m.npz")
    with mock.patch.object(
        SharpModel, "predict", autospec=True, side_effect=SharpModel.predict
    ) as spy:
        written = run_command("predict m.npz sales.csv --explain --interval 0.9").table
    assert spy.call_count == 1
    np.testing.assert_allclose(written.filter(like="part_"), model.explain(X), atol=1e-12)


def test_parts_sum_to_the_prediction_and_are_not_features_of_a_later_fit(run_command, sales):
    run_command(
        "regress sales.csv --target price --features lat --covariates area --by town --model m.npz"
    )
    run_command("predict m.npz sales.csv --explain --interval 0.9 -o out.csv")
    written = pd.read_csv("out.csv")
    np.testing.assert_allclose(written.filter(like="part_").sum(axis=1), written["prediction"])
    assert np.polyfit(written["area"], written["part_area"], 1)[0] == pytest.approx(0.1, abs=0.02)
    summary = run_command("regress out.csv --target price --method knn --alpha 1 --json").summary
    assert summary["features"] == ["area", "lat", "lon"]


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("predict knn.npz other.csv", "no column 'area'"),
        ("predict knn.npz sales.csv --interval 0.9", "--method sharp"),
        ("predict knn.npz sales.csv --exposure area", "--family poisson"),
        ("predict knn.npz sales.csv --json", "Give --output a file name"),
        ("predict sales.csv knn.npz", "not a sharpfit model"),
        ("predict unnamed.npz sales.csv", "without column names"),
    ],
)
def test_error_message_names_the_cause(run_failing_command, sales, line, expected_message):
    for name, X in (("knn", sales[["area"]]), ("unnamed", sales[["area"]].to_numpy())):
        sharpfit.save(sharpfit.KNNFusedLasso(3, 1).fit(X, sales["price"]), f"{name}.npz")
    sales[["lat"]].to_csv("other.csv", index=False)
    assert expected_message in run_failing_command(line)
