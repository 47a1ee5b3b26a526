"""`ColumnEncoder` against values worked out by calendar arithmetic."""

import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sharpfit.columns import (
    UNSEEN,
    ColumnEncoder,
    encode_groups,
    encode_labels,
    find_columns,
    find_levels,
    normalize_label,
)
from sharpfit.persistence.migrations.v1_columns import make_encoder_record
from sharpfit.persistence.records import Record
from sharpfit.persistence.schemas import build_object, make_record

DAY = (date(2024, 1, 31) - date(1970, 1, 1)).days
CONTAINERS = {
    "pandas": lambda values: pd.DataFrame({"a": pd.array(values)}),
    "objects": lambda values: pd.DataFrame({"a": pd.Series(values, dtype=object)}),
    "pandas_arrow": lambda values: pa.table({"a": values}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda values: pl.DataFrame({"a": values}),
    "arrow": lambda values: pa.table({"a": values}),
    "list": lambda values: [[value] for value in values],
}
CASES = {
    "floats": ([1.5, None, 2.0], "number", [1.5, np.nan, 2]),
    "integers": ([1, None, 2], "number", [1, np.nan, 2]),
    "booleans": ([True, None, False], "number", [1, np.nan, 0]),
    "decimals": ([Decimal("1.5"), None], "number", [1.5, np.nan]),
    "text": (["b", None, "a", " B"], "category", [0, np.nan, 1, 0]),
    "dates": ([date(2024, 1, 31), None], "date", [DAY, np.nan]),
    "datetimes": ([datetime(2024, 1, 31, 6), None], "date", [DAY + 0.25, np.nan]),
    "utc": ([datetime(2024, 1, 31, 6, tzinfo=UTC), None], "date", [DAY + 0.25, np.nan]),
    "iso": (["2024-01-31", "", None, "2024-01-31T12:00"], "date", [DAY, np.nan, np.nan, DAY + 0.5]),
    "offsets": (["2024-01-31T06:00+02:00", "2024-01-31 04:00Z"], "date", None),
    "codes": (["1234-56-78", "2024-01-31 12 boxes"], "category", [0, 1]),
    "months": (["2024-01", "2024-02"], "date", [DAY - 30, DAY + 1]),
    "durations": ([timedelta(hours=36), None], "duration", [1.5, np.nan]),
    "times": ([time(18), None], "time", [0.75, np.nan]),
}


def fit_encode(X, **options):
    return ColumnEncoder.fit(X, **options).encode(X)[:, 0]


@pytest.mark.parametrize("case", CASES)
def test_every_container_encodes_equally(case):
    values, kind, expected = CASES[case]
    tables = [make_table(values) for make_table in CONTAINERS.values()]
    expected = expected or [fit_encode(tables[0])[0]] * len(values)
    for training_table in tables:
        encoder = build_object(make_record(ColumnEncoder.fit(training_table)))
        assert encoder.kinds == (kind,)
        for table in tables:
            assert_array_equal(pickle.loads(pickle.dumps(encoder)).encode(table)[:, 0], expected)


@pytest.mark.parametrize("container", CONTAINERS)
def test_large_integer_labels_stay_distinct_beside_a_null(container):
    X = CONTAINERS[container]([2**60, None, 2**60 + 1])
    assert_array_equal(fit_encode(X, categorical=0), [0, np.nan, 1])


def test_declared_categories_are_labels():
    values = ["b", None, "a"]
    for X in (
        pd.DataFrame({"a": pd.Categorical([2**60 + 1, None, 2**60])}),
        pl.DataFrame({"a": pl.Series(values, dtype=pl.Categorical)}),
        pl.DataFrame({"a": pl.Series(values, dtype=pl.Enum(["b", "a"]))}),
        pa.table({"a": pa.array(values).dictionary_encode()}),
    ):
        assert_array_equal(fit_encode(X), [1, np.nan, 0])


@pytest.mark.parametrize(
    "zone", ["Europe/Paris", "dateutil/Europe/Paris", timezone(timedelta(hours=1))]
)
def test_instants_are_read_on_the_training_clock(zone):
    local = pd.Series(pd.to_datetime(["2024-01-31 06:00", "2024-07-31 06:00"])).dt.tz_localize(zone)
    encoder = ColumnEncoder.fit(local.to_frame())
    tokyo = local.dt.tz_convert("Asia/Tokyo")
    for dates in (
        local,
        tokyo,
        tokyo.astype(object),
        tokyo.astype(str),
        local.dt.tz_localize(None),
    ):
        assert_array_equal(encoder.encode_column(dates, 0), [DAY + 0.25, DAY + 182.25])


@pytest.mark.parametrize("unit", ["D", "s", "ms", "us", "ns"])
def test_units_do_not_matter(unit):
    dates = np.array([["2024-01-31"], ["NaT"]], f"M8[{unit}]")
    durations = dates - np.datetime64("2024-01-29")
    assert_array_equal(fit_encode(dates), [DAY, np.nan])
    assert_array_equal(fit_encode(durations), [2, np.nan])
    for values, reference in ((dates, [["2024-01-31"]]), (durations, [[timedelta(2)]])):
        encoder = ColumnEncoder.fit(reference, categorical=0)
        assert_array_equal(encoder.encode(values)[:, 0], [0, np.nan])


def test_periods_of_time_are_their_first_day():
    X = pd.DataFrame({"a": pd.PeriodIndex(["2024-02", None], freq="M")})
    assert_array_equal(fit_encode(X), [DAY + 1, np.nan])


@pytest.mark.parametrize("values", [[1.0, 2.0], [1, 2], ["1", "2"], np.array([1, 2], "M8[D]")])
def test_masked_entries_are_missing(values):
    encoded = fit_encode(np.ma.array(values, mask=[False, True])[:, None])
    assert np.isnan(encoded).tolist() == [False, True]


def test_label_spellings_agree():
    for spellings in (
        [3, 3.0, "3", "3.0", Decimal("3.00")],
        [True, "true", np.True_],
        [None, " ", pd.NA, pd.NaT, np.nan],
    ):
        assert len(set(map(normalize_label, spellings))) == 1
    encoder = ColumnEncoder.fit([["Flat"], ["FLAT"], ["Flat"], ["Zu\u0308rich"]])
    assert encoder.levels == (("Flat", "Zürich"),)
    assert encoder.encode_column(["flat ", "ZÜRICH", "Bern"], 0).tolist() == [0, 1, UNSEEN]
    encoder = ColumnEncoder.fit([["San José"], ["San\xa0José"], ["San  José"], ["San José"]])
    assert encoder.levels == (("San José",),)


@pytest.mark.parametrize(
    ("levels", "values", "expected"),
    [
        (["", " a", "A", "a"], ["a", "A", " a", None, "b"], [3, 2, 1, 0, UNSEEN]),
        (["2024-01-31 00:00:00"], pd.to_datetime(["2024-01-31"]).tz_localize("Asia/Tokyo"), [0]),
        ([str(DAY * 86_400 * 10**9)], np.array(["2024-01-31"], "M8[ns]"), [0]),
    ],
)
def test_version_1_levels_keep_their_codes(levels, values, expected):
    reader = Record("TableReader", {"kinds": ["category"], "levels": [np.array(levels)]})
    record = make_encoder_record(Record("SharpRegressor", {"n_features_in_": 1}), reader)
    assert build_object(record).encode_column(values, 0).tolist() == expected


@settings(max_examples=150)
@given(st.lists(st.none() | st.text() | st.integers() | st.floats() | st.datetimes(), min_size=1))
def test_training_labels_and_their_text_get_equal_codes(values):
    X = pd.DataFrame({"a": pd.Series(values, dtype=object)})
    encoder = ColumnEncoder.fit(X, categorical="a")
    codes = encoder.encode(X)[:, 0]
    assert UNSEEN not in codes
    assert_array_equal(encoder.encode_column(list(map(normalize_label, values)), 0), codes)


def test_missing_group_is_an_error():
    assert encode_groups(["b", "a", "B", 1])[0].tolist() == [1, 2, 1, 0]
    with pytest.raises(ValueError, match="groups has a missing value in row 1"):
        encode_groups(["a", None])


def test_name_has_priority_over_position():
    assert find_columns([1, 0, -1], "by", [1, 2, 3], 3) == [0, 0, 2]
    assert find_columns("b", "by", ["a", "b"], 2) == [1]
    with pytest.raises(ValueError, match="by names the column True"):
        find_columns([True], "by", None, 2)


def test_periods_are_resolved_in_days():
    X = pd.DataFrame({"day": [date(2024, 1, 31)], "time": [time(6)], "x": [1.0]})
    encoder = ColumnEncoder.fit(X, periods={"day": timedelta(weeks=1)})
    assert encoder.periods.tolist() == [7, 1, 0]
    assert_allclose(encoder.encode(X.assign(day=DAY)), encoder.encode(X))


@pytest.mark.parametrize(
    ("training", "values", "options", "message"),
    [
        ([1.0], [np.inf], {}, "'a' contains infinity in row 0"),
        ([1.0], [1.0, None], {"numeric_only": True}, "'a' contains NaN in row 1"),
        (["x"], ["x"], {"numeric_only": True}, "'a' must hold numbers.*'x'"),
        ([1.0], [date(2024, 1, 31)], {}, "'a' must hold numbers: it holds dates"),
        ([date(2024, 1, 31)], [20240131], {}, "'a' must hold dates: it holds numbers"),
        ([date(2024, 1, 31)], [timedelta(1)], {}, "'a' must hold dates"),
        (["2024-01-30", "2024-01-31", "soon"], [], {}, "'soon' is not a date"),
        (["x"], [], {"periods": [1]}, "'a' must hold numbers"),
        ([1.0], [], {"periods": [0]}, "'a' has the period 0"),
        ([time(6)], [], {"periods": [24]}, "period is in days"),
        ([1.0], [], {}, "at least one row"),
    ],
)
def test_errors_name_the_column_and_cause(training, values, options, message):
    with pytest.raises(ValueError, match=message):
        ColumnEncoder.fit(pd.DataFrame({"a": training}), **options).encode(
            pd.DataFrame({"a": values})
        )


def test_lazy_polars_frame_is_rejected_with_its_remedy():
    with pytest.raises(ValueError, match=r"LazyFrame\. Use X\.collect"):
        ColumnEncoder.fit(pl.LazyFrame({"a": [1.0]}))


def test_float_array_needs_no_copy_and_no_pandas():
    script = """
import sys, numpy as np
from sharpfit.columns import ColumnEncoder, encode_labels, find_levels
X = np.ones((3, 2))
assert np.shares_memory(ColumnEncoder.fit(X).encode(X), X) and "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_character_width_does_not_make_a_new_level():
    full_width = "".join(chr(ord(letter) + 0xFEE0) for letter in "Graz")
    levels = find_levels(["Graz", full_width, "Graz", "10²", "102"])
    assert levels == ("102", "10²", "Graz")
    assert encode_labels([full_width.upper()], levels).tolist() == [2]
