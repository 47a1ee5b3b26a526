from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sharpfit import (
    ForwardTimeSplit,
    KNNFusedLasso,
    RadiusFusedLasso,
    SharpRegressor,
    SpatialBlockSplit,
    load,
)

MAP = "regress sales.csv --target price --lat lat --lon lon"
FIXED = f"{MAP} --method knn --neighbors 5 --alpha 1"


@pytest.mark.parametrize(
    ("options", "estimator"),
    [
        ("", SharpRegressor(coordinates=("lat", "lon"))),
        (
            "--fold-blocks --folds 3",
            SharpRegressor(
                coordinates=("lat", "lon"), cv=SpatialBlockSplit(3, coordinates=("lat", "lon"))
            ),
        ),
        ("--method knn", KNNFusedLasso(metric="haversine")),
        ("--method radius --folds 3", RadiusFusedLasso(metric="haversine", cv=3)),
    ],
)
def test_fit_matches_the_library(run_command, sales, options, estimator):
    summary = run_command(f"{MAP} {options} --output out.csv --json").summary
    estimator.fit(sales[["lat", "lon"]], sales["price"])
    written = pd.read_csv("out.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(written[sales.columns], sales)
    assert list(written.columns[-2:]) == ["fitted", "region"]
    np.testing.assert_allclose(written["fitted"], estimator.fitted_values_)
    np.testing.assert_array_equal(written["region"], estimator.labels_)
    assert summary["regions"] == estimator.n_regions_
    assert summary["settings"]["alpha"] == pytest.approx(estimator.alpha_)
    assert summary["cv_rmse"] == pytest.approx(estimator.cv_mse_**0.5)


def test_covariate_effects_are_separated_from_spatial_jumps(run_command, sales):
    line = f"{MAP} --covariates area --trend linear -o out.csv --region-table regions.csv --json"
    summary = run_command(f"{line} --model m.npz").summary
    written = pd.read_csv("out.csv")
    regions = pd.read_csv("regions.csv")
    assert summary["coefficients"]["area"] == pytest.approx(0.1, abs=0.02)
    assert summary["standard_errors"] == load("m.npz").coef_standard_errors_
    assert summary["block_cv_rmse"] > 0.5
    assert regions["standard_error"].between(0.01, 0.5).all()
    np.testing.assert_allclose(written["trend"] + written["jump"], written["fitted"])
    south, north = written.groupby(written["lat"] > 50)["jump"].median()
    assert north - south == pytest.approx(10, abs=0.5)
    assert (
        regions.set_index("region")["size"].to_dict() == written["region"].value_counts().to_dict()
    )


def test_by_default_every_usable_column_is_a_feature(run_command, sales):
    sales.assign(remark=[f"note {row}" for row in sales.index], blank="NA").to_csv("all.csv")
    result = run_command("regress all.csv --target price --json")
    assert result.summary["features"] == ["area", "lat", "lon", "town"]
    assert result.summary["read_as_labels"] == ["town"]
    assert all(repr(name) in result.stderr for name in ("id", "remark", "blank"))


def test_earlier_output_columns_are_not_features(run_command, sales):
    run_command(f"{FIXED} -o once.csv")
    result = run_command(
        "regress once.csv --target price --method knn --alpha 1 -o twice.csv --json"
    )
    assert result.summary["features"] == ["area", "lat", "lon"]
    assert list(pd.read_csv("twice.csv").columns[-2:]) == ["fitted_2", "region_2"]
    assert "'fitted_2'" in result.stderr


def test_excluded_rows_are_kept_counted_and_predicted(run_command, sales):
    sales.loc[[3, 4], "price"] = np.nan
    sales.loc[5, "lat"] = np.nan
    sales["w"] = np.where(sales.index == 6, 0, 1)
    sales.to_csv("sales.csv", index=False)
    summary = run_command(f"{FIXED} --weights w -o out.csv --model m.npz --json").summary
    assert (summary["rows"], summary["rows_fitted"]) == (300, 296)
    assert summary["left_out"] == {"no lat": 1, "no price": 2, "zero weight": 1}
    written = pd.read_csv("out.csv")
    assert list(written.index[written["region"].isna()]) == [3, 4, 5, 6]
    assert list(written.index[written["fitted"].isna()]) == [5]
    expected = load("m.npz").predict(sales.loc[[3, 4, 6], ["lat", "lon"]])
    np.testing.assert_allclose(written["fitted"][[3, 4, 6]], expected)


def test_date_order_is_inferred_from_all_rows(run_command):
    days = pd.date_range("2024-01-01", periods=90)
    sold = np.where(days.month == 2, 9.0, 1.0)
    sold[36] = np.nan  # on 06/02/2024
    pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "sold": sold}).to_csv("x.csv", index=False)
    run_command("regress x.csv --target sold --method knn --neighbors 2 --alpha 0.01 -o out.csv")
    assert pd.read_csv("out.csv")["fitted"][36] == pytest.approx(9, abs=0.1)


def test_european_csv_gives_the_same_fit(run_command, sales):
    clean = run_command(f"{FIXED} --json -o clean.parquet").summary
    european = sales.assign(price=[f"{price} €".replace(".", ",") for price in sales["price"]])
    text = european.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    Path("sales.csv").write_bytes(f"Verkäufe\n\n{text}".replace("\n", "\r\n").encode("cp1252"))
    assert run_command(f"{FIXED} --json -o messy.xlsx").summary["regions"] == clean["regions"]
    np.testing.assert_allclose(
        pd.read_excel("messy.xlsx", engine="openpyxl")["fitted"],
        pd.read_parquet("clean.parquet")["fitted"],
    )


def test_counts_are_proportional_to_exposure(run_command):
    rng = np.random.default_rng(1)
    hour = rng.integers(0, 24, 600)
    people = rng.integers(50, 500, 600)
    rate = np.where((hour < 6) | (hour > 21), 0.02, 0.1)
    table = pd.DataFrame({"hour": hour, "people": people, "calls": rng.poisson(rate * people)})
    table.to_csv("calls.csv", index=False)
    line = "regress calls.csv --target calls --family poisson --exposure people --periodic hour=24"
    assert run_command(f"{line} -o out.csv --model m.npz --json").summary["cv_deviance"] < 1.3
    run_command("predict m.npz calls.csv -o new.csv")
    for values in (pd.read_csv("out.csv")["fitted"], pd.read_csv("new.csv")["prediction"]):
        np.testing.assert_allclose(values / people, rate, rtol=0.25)


@pytest.mark.parametrize("labels", [("Yes", "No"), ("Y", "N")])
def test_yes_and_no_become_probabilities(run_command, sales, labels):
    sales.assign(is_expensive=np.where(sales["lat"] > 50, *labels)).to_csv("sales.csv", index=False)
    run_command(
        "regress sales.csv --target is_expensive --features lat --family binomial -o out.csv"
    )
    fitted = pd.read_csv("out.csv")["fitted"]
    assert fitted.between(0, 1).all()
    assert np.mean((fitted > 0.5) == (sales["lat"] > 50)) > 0.98


def test_options_are_passed_to_the_estimator(run_command, sales):
    line = "--features lat,area --categorical area --regions 4 --neighbors 6 --folds 2 --threads 1"
    run_command(f"regress sales.csv --target price {line} --fold-by town --model m.npz")
    expected = {"categorical": ["area"], "n_regions": 4, "n_neighbors": 6, "cv": 2, "n_jobs": 1}
    assert expected.items() <= load("m.npz").get_params().items()


def test_planar_map_with_constraints_matches_the_library(run_command, sales):
    line = "--x lon --y lat --covariates area --link log --loss huber --monotonic AREA=1"
    line += " --extrapolate area --min-region-size 20 --regions 3 --fold-time area --folds 2"
    summary = run_command(f"regress sales.csv --target price {line} -o out.csv --json").summary
    expected = SharpRegressor(
        projected_coordinates=("lon", "lat"),
        covariates="area",
        link="log",
        loss="huber",
        monotonic={"area": 1},
        extrapolate="area",
        min_region_size=20,
        n_regions=3,
        cv=ForwardTimeSplit(2, time_column="area"),
    ).fit(sales[["lon", "lat", "area"]], sales["price"])
    np.testing.assert_allclose(pd.read_csv("out.csv")["fitted"], expected.fitted_values_)
    assert summary["regions"] == 3
    assert summary["block_cv_rmse"] == pytest.approx(expected.block_cv_mse_**0.5)


@pytest.mark.parametrize("by", ["", "--by town"])
def test_outliers_are_named_by_their_row_in_the_file(run_command, sales, by):
    sales.loc[[2, 100], "price"] = [np.nan, 1e6]
    Path("sales.csv").write_text(f"Sales\n\n{sales.to_csv(index=False)}")
    assert run_command(f"{MAP} {by} --json").summary["outlier_rows"] == [104]


@pytest.mark.parametrize("by", ["", "--by town"])
def test_labels_are_classified(run_command, sales, by):
    expected = np.where(sales["lat"] > 50, "clay", "sand")
    expected[(sales["area"] > 45) & (sales["town"] == "Lyon")] = "rock"
    sales["soil"] = expected
    sales.loc[0, "soil"] = f" {expected[0].upper()}"
    sales.loc[1, "soil"] = None
    sales.to_csv("sales.csv", index=False)
    line = f"regress sales.csv --target soil {by} --folds 3 -o out.csv --model m.npz --json"
    summary = run_command(line).summary
    assert summary["classes"] == pd.Series(expected).drop(1).value_counts().to_dict()
    assert summary["cv_accuracy"] > 0.9
    predicted = run_command("predict m.npz sales.csv").table
    probabilities = predicted[["probability_clay", "probability_rock", "probability_sand"]]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(predicted["prediction"] == expected) > 0.95
    assert predicted["prediction"].tolist() == pd.read_csv("out.csv")["fitted"].tolist()


def test_region_numbers_have_one_name_beside_a_group_column_called_region(run_command, sales):
    sales.rename(columns={"town": "region"}).to_csv("sales.csv", index=False)
    run_command(f"{FIXED} --by region --region-table regions.csv -o out.csv")
    regions, rows = (pd.read_csv(name) for name in ("regions.csv", "out.csv"))
    assert rows["region"].tolist() == regions["region"][rows["region_2"]].tolist()
    assert regions["region_2"].tolist() == list(range(len(regions)))


def test_group_fit_equals_a_separate_fit(run_command, sales):
    sales.loc[0, "town"] = "Bern"
    sales.to_csv("sales.csv", index=False)
    line = f"{FIXED} --by town --min-group-rows 5 -o out.csv --region-table regions.csv --json"
    summary = run_command(line).summary
    assert summary["left_out"] == {"a small group": 1}
    written = pd.read_csv("out.csv")
    assert np.isnan(written["fitted"][0])
    for town, rows in written[1:].groupby("town"):
        separate_fit = KNNFusedLasso(5, 1, "haversine").fit(rows[["lat", "lon"]], rows["price"])
        np.testing.assert_allclose(rows["fitted"], separate_fit.fitted_values_)
        assert summary["groups"][town]["regions"] == separate_fit.n_regions_
    regions = pd.read_csv("regions.csv").set_index("region")
    assert regions["town"].to_dict() == written.groupby("region")["town"].first().to_dict()


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("regress sales.csv --target prize", "Did you mean 'price'"),
        ("regress absent.csv --target price", "absent.csv: No such file"),
        ("regress sales.csv --target town --link log", "'town', which holds labels"),
        ("regress sales.csv --target town --method knn", "'town', which holds labels"),
        ("regress sales.csv --target id --link log", "row 2, column 'id'"),
        ("regress sales.csv --target price --fold-blocks", "without --lat and --lon"),
        (f"{MAP} --x area --y id", "--x does not apply with --lat"),
        (f"{MAP} --covariates area --monotonic area=up", "as area=1"),
        (f"{MAP} --fold-time area", "add that column to --features"),
        (f"{MAP} --quantiles 10,90", "between 0 and 1, as 0.1,0.5,0.9; got '10'"),
        (f"{MAP} --exceed 500,000", "no thousands separator"),
        (f"{FIXED} --explain", "--explain does not apply to --method knn"),
        ("regress sales.csv --target price --header-row 999", "ends before row 999"),
        ("regress sales.csv --target price --lat lat", "--lat and --lon go together"),
        ("regress sales.csv --target price --features area,PRICE", "both --target and --features"),
        ("regress sales.csv --target price --features town --method knn", "holds text"),
        ("regress sales.csv --target price --lat id --lon lon", "'00091' is not a latitude"),
        (f"{MAP} --method knn --family poisson", "--family does not apply to --method knn"),
        (f"{MAP} --exposure area", "without --family poisson"),
        (f"{MAP} --family binomial", "row 2, column 'price'"),
        (f"{MAP} --periodic area", "as hour=24"),
        (f"{MAP} --categorical area", "add that column to --features"),
        (f"{MAP} --by town --min-group-rows 999", "No row can be used"),
    ],
)
def test_error_message_names_the_cause(run_failing_command, sales, line, expected_message):
    assert expected_message in run_failing_command(f"{line} -o out.csv")


def test_swapped_coordinates_and_split_name_list_get_a_hint(run_failing_command, sales):
    sales.assign(lon=sales["lon"] - 120).to_csv("sales.csv", index=False)
    assert "swapped?" in run_failing_command("regress sales.csv --target price --lat lon --lon lat")
    assert "commas alone" in run_failing_command(f"{MAP} --covariates area, town", exit_code=2)


def test_pooled_error_ignores_a_single_row_group(run_command, sales):
    sales.assign(town=["Bern"] + ["Lyon"] * 299).to_csv("sales.csv", index=False)
    summary = run_command(f"{MAP} --by town --json").summary
    assert summary["cv_rmse"] == pytest.approx(summary["groups"]["Lyon"]["cv_rmse"])


def test_parquet_gives_the_same_fit_whether_or_not_every_column_is_read(
    run_command, run_failing_command, sales
):
    sales.assign(w=sales.index % 3, unused=1.5).rename(columns=str.upper).to_parquet(
        "sales.parquet"
    )
    line = f"{FIXED.replace('.csv', '.parquet')} --weights w --by area --json"
    assert (
        run_command(line).summary["groups"] == run_command(f"{line} -o out.csv").summary["groups"]
    )
    assert (pd.read_csv("out.csv")["UNUSED"] == 1.5).all()
    assert "Did you mean 'PRICE'" in run_failing_command(line.replace("price", "prize"))


def test_king_county_houses(run_command, data_path):
    line = "--target price --lat latitude --lon longitude --output out.csv --json"
    summary = run_command(["regress", str(data_path("king_county_houses")), *line.split()]).summary
    assert summary["rows_fitted"] == len(pd.read_csv("out.csv")) == 21_613
    assert summary["cv_r2"] > 0.5
