import numpy as np
import pandas as pd
import pytest

import sharpfit


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("sharp", "SharpDensity"),
        ("fixed", "FixedBandwidthKDE"),
        ("standard", "StandardKDE"),
        ("variable", "VariableKDE"),
    ],
)
def test_density_matches_the_library(run_command, sales, method, name):
    line = f"density sales.csv --columns price --method {method} --bounds 0: -o out.csv --json"
    summary = run_command(line).summary
    model = getattr(sharpfit, name)(bounds=[(0, None)]).fit(sales[["price"]])
    np.testing.assert_allclose(pd.read_csv("out.csv")["density"], model.pdf(sales[["price"]]))
    assert summary["modes"] == pytest.approx(model.modes_)
    assert summary["quantiles"]["50%"] == pytest.approx(model.ppf(0.5))


def test_grid_spans_the_bounds_and_integrates_to_one(run_command, sales):
    run_command(
        "density sales.csv --columns lat,lon --bounds lon=9:11,lat=49:51 --grid 60 -o grid.csv"
    )
    grid = pd.read_csv("grid.csv").pivot(index="lat", columns="lon", values="density")
    assert (grid.index[0], grid.columns[-1], grid.shape) == (49, 11, (60, 60))
    assert np.trapezoid(np.trapezoid(grid, grid.columns), grid.index) == pytest.approx(1, abs=0.02)


def test_grid_of_each_group_integrates_to_one(run_command, sales):
    run_command("density sales.csv --columns price --by town --grid 400 -o grid.csv")
    grid = pd.read_csv("grid.csv")
    masses = [np.trapezoid(rows["density"], rows["price"]) for _, rows in grid.groupby("town")]
    assert masses == pytest.approx([1, 1], abs=0.03)


def test_weights_equal_repeated_rows_and_missing_values_are_counted(run_command):
    pd.DataFrame({"x": [0, 1, 5, None], "n": [3, 1, 1, 1]}).to_csv("x.csv", index=False)
    summary = run_command("density x.csv --weights n --method standard -o out.csv --json").summary
    assert (summary["columns"], summary["left_out"]) == (["x"], {"no x": 1})
    repeated = sharpfit.StandardKDE().fit([[0], [0], [0], [1], [5]])
    expected = [*repeated.pdf([0, 1, 5]), np.nan]
    np.testing.assert_allclose(pd.read_csv("out.csv")["density"], expected)


def test_periodic_mode_at_the_period_boundary(run_command):
    hours = np.random.default_rng(0).normal(0, 1, 500) % 24
    pd.DataFrame({"hour": hours}).to_csv("x.csv", index=False)
    run_command("density x.csv --periodic hour=24 --grid 24 -o grid.csv")
    grid = pd.read_csv("grid.csv")
    assert grid["hour"][grid["density"].idxmax()] == 0


def test_bounds_take_dates(run_command):
    days = pd.date_range("2024-01-01", periods=60)
    pd.DataFrame({"day": days}).to_csv("days.csv", index=False)
    line = "density days.csv --columns day --json --bounds"
    by_date = run_command(f"{line} day=2024-01-01:2024-03-15").summary
    assert by_date == run_command(f"{line} 19723:19797").summary


def test_date_column_is_sampled_as_dates(run_command):
    days = np.random.default_rng(0).normal(0, 30, 400).round()
    dates = pd.Timestamp("2024-06-01") + pd.to_timedelta(days, "D")
    pd.DataFrame({"day": dates.strftime("%d %b %Y")}).to_csv("x.csv", index=False)
    run_command("density x.csv --columns day --model m.npz --plot days.svg")
    run_command("sample m.npz -n 500 -o draws.csv")
    median = pd.to_datetime(pd.read_csv("draws.csv")["day"]).median()
    assert abs(median - pd.Timestamp("2024-06-01")) < pd.Timedelta(days=10)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--columns town", "row 2, column 'town'"),
        ("--columns price --bounds 15:", "lies outside --bounds"),
        ("--columns price --bounds 5", "low:high"),
        ("--columns price --bounds 5:-5", "must be below"),
        ("--columns lat,lon --bounds 0:", "one range for each"),
        ("--columns price --bounds area=0:", "add that column to --columns"),
        ("--columns price --bandwidth 1", "does not apply to --method sharp"),
        ("--columns lat,lon --quantiles 0.5", "to a density of 2 columns"),
        ("--columns price --quantiles 95", "between 0 and 1"),
        ("--columns price --given price=1", "must leave a column"),
        ("--columns lat,lon --given area=1", "--given names 'area'"),
        ("--columns lat --cases area", "is not 0 or 1"),
        ("--lat lat", "go together"),
        ("--columns price --grid 10", "without --output"),
        ("--columns lat,lon,area,price --grid 1000 -o grid.csv", "smaller --grid"),
        ("--columns lat,lon --grid 1100 -o grid.xlsx", "A workbook holds"),
    ],
)
def test_error_message_names_the_cause(run_failing_command, sales, options, expected_message):
    assert expected_message in run_failing_command(f"density sales.csv {options}")


def test_tail_summary_and_optional_columns(run_command, sales):
    line = "density sales.csv --columns price --quantiles 0.9 --cdf --band 0.8 -o out.csv --json"
    summary = run_command(f"{line} --plot out.svg --axis log").summary
    model = sharpfit.SharpDensity().fit(sales["price"])
    assert summary["expected_shortfall"] == {"90%": pytest.approx(model.expected_shortfall(0.9))}
    assert (summary["mean"], summary["std"]) == pytest.approx((model.mean(), model.std()))
    table = pd.read_csv("out.csv")
    np.testing.assert_allclose(table["cdf"], model.cdf(sales["price"]))
    np.testing.assert_allclose(
        table[["lower", "upper"]], model.confidence_band(sales["price"], 0.8)
    )


def test_given_conditions_the_fit_and_the_draws(run_command, sales):
    line = "density sales.csv --columns lat,price --json"
    assert run_command(f"{line} --given lat=50.6").summary["mean"] == pytest.approx(24, abs=1)
    run_command(f"{line} --model m.npz")
    draws = run_command("sample m.npz -n 300 --given LAT=49.4").table
    assert list(draws) == ["price"]
    assert draws["price"].median() == pytest.approx(14, abs=1)
    assert list(run_command("sample m.npz -n 3 --columns lat").table) == ["lat"]


def test_map_grid_ignores_outliers_and_crosses_the_date_line(run_command):
    points = np.random.default_rng(0).normal([-17, 180], 0.1, (1000, 2))
    points[:2] = [[40, 10], [-60, 90]]
    frame = pd.DataFrame({"lat": points[:, 0], "lon": (points[:, 1] + 180) % 360 - 180})
    frame.to_csv("x.csv", index=False)
    run_command("density x.csv --lat lat --lon lon --grid 50 -o grid.csv")
    grid = pd.read_csv("grid.csv")
    assert np.ptp(grid[["lat", "lon"]].to_numpy(), axis=0).max() < 1
    area = np.ptp(grid["lat"]) * np.ptp(grid["lon"]) * 111.2**2 * np.cos(np.radians(17))
    assert grid["density"].sum() * area / 49**2 == pytest.approx(1, abs=0.02)


def test_cases_give_a_relative_risk(run_command, sales):
    sales.assign(high=1 * (sales["price"] > 19)).to_csv("x.csv", index=False)
    line = "density x.csv --lat lat --lon lon --cases high -o out.csv --plot out.png --json"
    assert run_command(line).summary["relative_risk"] == "varies"
    risks = pd.read_csv("out.csv")["relative_risk"]
    assert risks[sales["lat"] > 50.3].min() > 2 > 0.5 > risks[sales["lat"] < 49.7].max()


def test_summary_resolves_a_column_whose_std_is_small_beside_its_mean(run_command):
    pd.DataFrame({"x": np.random.default_rng(0).normal(-93.976, 0.001, 300)}).to_csv("narrow.csv")
    lines = run_command("density narrow.csv --columns x").stdout.splitlines()
    (quantiles,) = (line.split()[2::2] for line in lines if line.startswith("quantiles"))
    expected = [-93.97764, -93.976, -93.97436]
    assert [float(it.rstrip(",")) for it in quantiles] == pytest.approx(expected, abs=3e-4)
