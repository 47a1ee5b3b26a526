"""The command and the library read columns alike."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sharpfit

STEPS = np.arange(120)
TARGET = np.where(STEPS % 24 < 12, 1.0, 5.0) + np.random.default_rng(0).normal(0, 0.1, len(STEPS))
INSTANTS = pd.date_range("2024-03-29", periods=len(STEPS), freq="h", tz="Europe/Paris")


def save_table(frame, name):
    if name.endswith(".csv"):
        frame.to_csv(name, index=False)
    else:
        frame.to_parquet(name)


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
@pytest.mark.parametrize(
    ("training", "new"),
    [
        pytest.param(INSTANTS, INSTANTS.tz_convert("Asia/Tokyo").as_unit("ns"), id="zones"),
        pytest.param(INSTANTS, INSTANTS, id="daylight saving"),
        pytest.param(pd.to_timedelta(STEPS, "h"), None, id="durations"),
        pytest.param(INSTANTS.time, None, id="times"),
        pytest.param(pd.period_range("2010-01", periods=len(STEPS), freq="M"), None, id="periods"),
        pytest.param(
            np.where(TARGET > 3, " Lyon", "Zu\u0308rich"),
            np.where(TARGET > 3, "LYON", "Zürich"),
            id="text",
        ),
        pytest.param(np.where(TARGET > 3, "true", "false"), TARGET > 3, id="booleans"),
        pytest.param(
            pd.Categorical([*(2**53 + (TARGET[1:] > 3)).tolist(), None]),
            pd.array([*(2**53 + (TARGET[1:] > 3)).tolist(), None]),
            id="long integers",
        ),
    ],
)
def test_python_model_predicts_the_same_from_a_file(run_command, training, new, name):
    X = pd.DataFrame({"x": training, "constant": 0})
    estimator = (
        sharpfit.SharpRegressor()
        if X["x"].dtype in ("str", "category")
        else sharpfit.KNNFusedLasso(2, 0.01)
    )
    sharpfit.save(estimator.fit(X, TARGET), "m.npz")
    save_table(X if new is None else X.assign(x=new), name)
    expected = estimator.predict(X)
    assert np.ptp(expected) > 3
    np.testing.assert_allclose(run_command(f"predict m.npz {name}").table["prediction"], expected)


@pytest.mark.parametrize("name", ["fit.csv", "fit.parquet"])
def test_command_model_predicts_equal_instants_equally(run_command, name):
    save_table(pd.DataFrame({"x": INSTANTS, "y": TARGET}), name)
    run_command(f"regress {name} --target y --method knn --neighbors 2 --alpha 0.01 --model m.npz")
    new = pd.DataFrame({"x": INSTANTS.tz_convert("America/Lima")})
    save_table(new, "new.csv")
    actual = run_command("predict m.npz new.csv").table["prediction"]
    np.testing.assert_allclose(actual, TARGET, atol=0.3)
    np.testing.assert_allclose(sharpfit.load("m.npz").predict(new), actual)


def test_command_model_of_durations_predicts_in_python(run_command):
    frame = pd.DataFrame({"x": pd.to_timedelta(STEPS, "h"), "y": TARGET})
    save_table(frame, "fit.parquet")
    run_command(
        "regress fit.parquet --target y --method knn --neighbors 2 --alpha 0.01 --model m.npz"
    )
    np.testing.assert_allclose(sharpfit.load("m.npz").predict(frame[["x"]]), TARGET, atol=0.3)


def test_case_variants_are_one_group_and_one_level(run_command, sales):
    sales.loc[:9, "town"] = sales["town"][:10].str.upper() + " "
    save_table(sales, "sales.csv")
    fit = "regress sales.csv --target price --model m.npz --json"
    summary = run_command(f"{fit} --features lat --by town --min-group-rows 20").summary
    expected = sales["town"].str.strip().str.title().value_counts().to_dict()
    assert {name: group["rows"] for name, group in summary["groups"].items()} == expected
    assert run_command("predict m.npz sales.csv").table["prediction"].notna().all()
    run_command(f"{fit} --features town")
    assert sharpfit.load("m.npz").encoder_.levels == (("Graz", "Lyon"),)
    assert not run_command("predict m.npz sales.csv -o out.csv --json").summary["predicted_with"]


def test_trained_level_in_the_last_row_is_predicted(run_command, sales):
    save_table(sales.assign(town=sales["town"].replace("Graz", "Average")), "sales.csv")
    run_command("regress sales.csv --target price --features town,area --model m.npz")
    Path("new.csv").write_text("town,area\nLyon,30\nLyon,50\nAverage,40\n")
    assert run_command("predict m.npz new.csv").table["prediction"].count() == 3


def test_missing_codes_are_rejected_declared_and_saved(run_command, run_failing_command, sales):
    fit = "regress sales.csv --target price --features lat,area --json"
    save_table(sales.assign(area=sales["area"].mask(sales.index < 30)), "sales.csv")
    expected = run_command(fit).summary
    save_table(sales.assign(area=sales["area"].mask(sales.index < 30, -999)), "sales.csv")
    assert "--missing=-999" in run_failing_command(fit)
    assert "Did you mean 'area'" in run_failing_command(f"{fit} --missing aera=-999")
    assert (
        run_command(f"{fit} --missing -999,-200 --model m.npz").summary | {"written": []}
        == expected
    )
    summary = run_command("predict m.npz sales.csv -o out.csv --json").summary
    assert summary["predicted_with"] == {"no area": 30}


def test_types_option_forces_the_kind(run_command, run_failing_command, sales):
    save_table(sales.assign(day=45000 + sales["area"]), "sales.csv")
    fit = "regress sales.csv --target price --features day,area --json --types"
    summary = run_command(f"{fit} day=date,area=label").summary
    assert (summary["read_as_dates"], summary["read_as_labels"]) == (["day"], ["area"])
    assert "number, label or date" in run_failing_command(f"{fit} day=float", exit_code=2)


@pytest.mark.parametrize(
    ("add_columns", "expected"),
    [
        (lambda sales: sales, []),
        (lambda sales: sales.assign(total=sales["price"] + sales["area"]), ["area", "total"]),
        (lambda sales: sales.assign(running=sales["price"].cumsum().round(2)), ["running"]),
        (lambda sales: sales.sort_values("price").assign(n=range(300), rownames=range(300)), ["n"]),
    ],
)
def test_leaks_are_omitted_or_named(run_command, sales, add_columns, expected):
    save_table(add_columns(sales), "sales.csv")
    summary = run_command(
        "regress sales.csv --target price --method knn --neighbors 3 --alpha 1 --json"
    ).summary
    assert summary["possible_leaks"] == expected
    assert "rownames" not in summary["features"]


def test_very_wide_table_needs_named_columns(run_command, run_failing_command):
    frame = pd.DataFrame(np.arange(20)[:, None] + np.zeros(6000, int)).add_prefix("c")
    frame.to_csv("wide.csv", index=False)
    fit = "regress wide.csv --target c0 --method knn --neighbors 2 --alpha 1 --json"
    assert "at most 5,000 are used by default" in run_failing_command(fit)
    assert run_command(f"{fit} --features c5999").summary["rows_fitted"] == 20
