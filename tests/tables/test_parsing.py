import re
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sharpfit.columns import normalize_label
from sharpfit.tables.parsing.columns import infer_kind, parse_column, read_frame


@pytest.fixture
def make_table(read_content):
    """A table whose column x holds the cells, beside a column that holds `other`."""

    def make_table(cells, other="k", separator=";", **options):
        rows = "".join(f'"{cell}"{separator}"{other}"\n' for cell in cells)
        return read_content(f"x{separator}other\n{rows}", ["x"], **options)

    return make_table


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "-2e3", " 7 ", ".5", "+4"], [1.5, -2000, 7, 0.5, 4]),
        (["1,234.5", "12", "1,234,567"], [1234.5, 12, 1234567]),
        (["1.234,5", "0,25", "1.234"], [1234.5, 0.25, 1234]),
        (["1\u00a0234,5", "12 345", "1\u202f000"], [1234.5, 12345, 1000]),
        (["1'234.5", "12,34,567.0"], [1234.5, 1234567]),
        (["$1,200.50", "-$3", "$-4", "($5)"], [1200.5, -3, -4, -5]),
        (["12,5 €", "3€"], [12.5, 3]),
        (["\u22122.5", "(3)", "4-", "1e\u22122"], [-2.5, -3, -4, 0.01]),
        (["12.5%", "50 %", "0"], [0.125, 0.5, 0]),
        (["13:30", "0:15", ""], [13.5, 0.25, np.nan]),
        (["01:00:36"], [1.01]),
        (["1 days 06:00:00", "PT90M", ""], [30, 1.5, np.nan]),
        (["\uff11\uff0e\uff15", "2"], [1.5, 2]),
        (["47.5°", "-3°"], [47.5, -3]),
        (["TRUE", "false", "Yes", "no", ""], [1, 0, 1, 0, np.nan]),
        (["1", "", "NA", "n/a", "#N/A", "NaN", "null", "-", "?", "."], [1] + [np.nan] * 9),
    ],
)
def test_numbers(make_table, cells, expected):
    np.testing.assert_array_equal(parse_column(make_table(cells), "x", "number"), expected)


@pytest.mark.parametrize(
    ("cell", "context", "expected"),
    [
        ("1,234", {"other": "2.5"}, 1234),
        ("1,234", {"other": "2,5"}, 1.234),
        ("1.234", {"other": "2,5"}, 1234),
        ("1.234", {"other": "2.5"}, 1.234),
        ("1.234", {"separator": ","}, 1.234),
        ("1.234", {"decimal": "comma"}, 1234),
        ("1,234", {"decimal": "point"}, 1234),
    ],
)
def test_decimal_separator_comes_from_other_columns_or_the_option(
    make_table, cell, context, expected
):
    assert parse_column(make_table([cell], **context), "x", "number") == [expected]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["7", "1,234"], "row 3.*'1,234'.*--decimal"),
        (["7", "1.234"], "row 3.*'1.234'.*--decimal"),
        (["1.5", "2.5", "3,5"], "row 4.*'3,5'.*decimal separator is '.'"),
        (["1", "approx 2"], "row 3, column 'x': 'approx 2' is not a number"),
        (["1", "<5"], "'<5' is not a number"),
        (["1", "10²"], "not a number"),
        (["1", "1 2"], "not a number"),
        (["1", "3-4"], "not a number"),
        (["1", "(-4)"], "not a number"),
        (["1.5", "inf"], "'inf' is not a finite number"),
        (["1.5", "1e999"], "not a finite number"),
        (["1:02:03", "59:30"], "row 3.*same form"),
        (["1", "2", "3:30"], "row 4.*a time among numbers"),
        (["$1", "€2"], "row 3.*is in €"),
        (["5%", "7"], "row 3.*lacks the %"),
    ],
)
def test_invalid_number_is_rejected_with_its_row(make_table, cells, message):
    with pytest.raises(ValueError, match=message):
        parse_column(make_table(cells), "x", "number")


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    values=st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=5),
    separators=st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_any_grouped_number_is_read_exactly(make_table, values, separators):
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", separators)) for value in values]
    expected = [float(f"{value:.2f}") for value in values]
    table = make_table(cells, types=("x=number",))  # so that -9,999 is data, and not a code
    assert list(parse_column(table, "x", "number")) == expected


@pytest.mark.parametrize(
    "variant",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%y",
    ],
)
@pytest.mark.parametrize("clock", ["", " %H:%M", " %I:%M:%S %p"])
def test_dates(make_table, variant, clock):
    dates = pd.to_datetime(["2024-05-02 13:45", "2024-01-31 00:10", "2023-12-01 09:00"])
    table = make_table([*dates.strftime(variant + clock), "n/a"])
    assert infer_kind(table, 0) == "date"
    actual = parse_column(table, "x", "date")
    np.testing.assert_array_equal(actual[:3], dates if clock else dates.normalize())
    assert np.isnat(actual[3])


def test_times_are_local_and_days_count_from_1970(make_table, read_content):
    table = make_table(["1970-01-02T06:00:00+06:00", "1970-01-03T12:00:00Z", "1970-01-04"])
    assert list(parse_column(table, "x", "days")) == [1.25, 2.5, 3]
    typed = pd.DataFrame({"x": [pd.Timestamp("1970-01-02 06:00", tz="Asia/Tokyo")]})
    assert parse_column(read_content(typed.to_parquet()), "x", "days") == [1.25]


def test_spreadsheets_day_numbers_are_dates_only_under_such_a_name(read_content):
    table = read_content("sale_date,update,price\n45322,45322,45322\n45322.25,45323,45323\n,1,1\n")
    assert [infer_kind(table, index) for index in range(3)] == ["date", "number", "number"]
    expected = np.array(["2024-01-31", "2024-01-31T06", "NaT"], "M8[us]")
    np.testing.assert_array_equal(parse_column(table, "sale_date", "date"), expected)


def test_order_of_day_and_month_is_never_guessed(make_table):
    cells = ["01/02/2024", "03/04/2024"]
    with pytest.raises(ValueError, match=r"row 2.*--dates day-first"):
        parse_column(make_table(cells), "x", "date")
    for order, first in (("day-first", "2024-02-01"), ("month-first", "2024-01-02")):
        assert parse_column(make_table(cells, dates=order), "x", "date")[0] == np.datetime64(first)
    with pytest.raises(ValueError, match=r"row 4.*not a day-first date"):
        parse_column(make_table(["31/01/2024", "30/01/2024", "01/31/2024"]), "x", "date")


@pytest.mark.parametrize("cell", ["2024-02-30", "2024-13-01", "soon", "45000", "31/02/2024"])
def test_invalid_date_is_rejected(make_table, cell):
    with pytest.raises(ValueError, match=r"row 3.*not a date"):
        parse_column(make_table(["2024-01-01", cell]), "x", "date")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "2", "oops"], "number"),
        ([f"{weight} kg" for weight in range(30)], "number"),
        (["***"] * 40 + list(range(30)), "number"),
        (["yes", "no"], "number"),
        (["1st", "2nd", "3rd"], "category"),
        (["18-25", "26-35"], "category"),
        (["Y", "N"], "category"),
        (["A1", "A2"], "category"),
        (["May", "June"], "category"),
    ],
)
def test_kind_is_that_of_most_cells(make_table, cells, kind):
    assert infer_kind(make_table(cells), 0) == kind


def test_labels_match_across_formats(read_content, make_table):
    typed = read_content(pd.DataFrame({"x": [7129300520.0, 3, np.nan]}).to_parquet())
    for table in (typed, make_table([" 7129300520", "3.0", ""])):
        labels = parse_column(table, "x", "category")
        assert list(map(normalize_label, labels[:2])) == ["7129300520", "3"]
        assert pd.isna(labels[2])
    assert list(parse_column(make_table(["NA", "007"]), "x", "category")) == ["NA", "007"]


@pytest.mark.parametrize(
    ("low", "high", "code"),
    [
        (0, 12, -200),
        (600, 2000, -200),
        (-20, 40, -999),
        (-5, 5, -9999.9),
        (1, 5, 99),
        (0, 30, 999.9),
        (1900, 2020, -1),
        (0, 1, 1e30),
    ],
)
def test_undeclared_missing_code_is_rejected(read_content, low, high, code):
    values = np.linspace(low, high, 40)
    values[[3, 9]] = code
    frame = pd.DataFrame({"x": values, "other": 1})
    for content in (frame.to_csv(index=False), frame.to_parquet()):
        with pytest.raises(ValueError, match=re.escape(f"--missing={code}")):
            parse_column(read_content(content), "x", "number")
        declared = parse_column(read_content(content, missing=(str(code),)), "x", "number")
        np.testing.assert_array_equal(declared, np.where(values == code, np.nan, values))
        np.testing.assert_array_equal(
            parse_column(read_content(content, types=("X=number",)), "x", "number"), values
        )


@pytest.mark.parametrize(
    "values",
    [
        [-1, 1, -1, 1],
        [-1, -1, 0, 1],
        [0, 0, 1950, 2010],
        [9, 19, 49, 99, 99],
        range(1000),
        [-200, -200, -150, 0, 90],
        [999] * 3,
    ],
)
def test_ordinary_extremes_are_not_missing_codes(make_table, values):
    assert list(parse_column(make_table(values), "x", "number")) == list(values)


def test_float32_missing_code_is_named_as_written(read_content):
    content = pd.DataFrame({"x": np.float32([1, 2, -9999.9])}).to_parquet()
    with pytest.raises(ValueError, match=r"--missing=-9999\.9\. "):
        parse_column(read_content(content), "x", "number")
    assert np.isnan(parse_column(read_content(content, missing=("-9999.9",)), "x", "number")[2])


def test_missing_codes_apply_to_every_kind_or_to_one_column(read_content):
    content = "a,b,day,town\n***,0,0000-00-00,***\n0,***,2024-01-31,Lyon\n***,2,2024-02-01,Graz\n"
    with pytest.raises(ValueError, match=re.escape("--missing='***'")):
        parse_column(read_content(content), "b", "number")
    table = read_content(content, missing=("***", "B=0", "0000-00-00"))
    kinds = {name: infer_kind(table, index) for index, name in enumerate(table.names)}
    assert list(kinds.values()) == ["number", "number", "date", "category"]
    assert read_frame(table, kinds).isna().sum().tolist() == [2, 2, 1, 1]


def test_dates_in_place_of_numbers_are_not_called_missing_codes(make_table):
    with pytest.raises(ValueError, match=r"is not a number\. This column holds dates"):
        parse_column(make_table(["2024-01-31", "2024-02-01"]), "x", "number")


def test_code_among_numbers_names_categorical(make_table):
    with pytest.raises(ValueError, match=r"'1B'.*--categorical"):
        parse_column(make_table(["1", "2", "1B"]), "x", "number")
    assert infer_kind(make_table(["1", "2", "1B"], types=("x=label",)), 0) == "category"


@pytest.mark.parametrize("separator", ["\t", ","])
def test_possible_thousands_beside_integers_need_the_option(make_table, separator):
    with pytest.raises(ValueError, match=r"'250.000'.*--decimal"):
        parse_column(make_table(["950", "250.000"], separator=separator), "x", "number")
    table = make_table(["950", "250.000"], separator=separator, decimal="comma")
    assert list(parse_column(table, "x", "number")) == [950, 250_000]
    assert list(
        parse_column(make_table(["1.234", "2.500"], separator=separator), "x", "number")
    ) == [1.234, 2.5]


def test_hemispheres_are_read_only_in_coordinates(read_content):
    table = read_content("Latitude,x\n28.0N,94.8W\n3.5° S,E 10\n")
    assert infer_kind(table, 0) == "number"
    frame = read_frame(table, {"Latitude": "number", "x": "number"}, coordinates=["x"])
    assert frame.to_numpy().tolist() == [[28, -94.8], [-3.5, 10]]
    with pytest.raises(ValueError, match=r"'94.8W' is not a number"):
        parse_column(table, "x", "number")


def test_compact_dates_and_amounts_to_date(read_content):
    frame = pd.DataFrame(
        {
            "Date": [20240131, 20240201],
            "sales_to_date": [45322, 23000],
            "code": [20240131, 20240201],
        }
    )
    for content in (frame.to_csv(index=False), frame.to_parquet()):
        table = read_content(content)
        assert [infer_kind(table, index) for index in range(3)] == ["date", "number", "number"]
        expected = np.array(["2024-01-31", "2024-02-01"], "M8[us]")
        np.testing.assert_array_equal(parse_column(table, "Date", "date"), expected)
        assert infer_kind(read_content(content, types=("code=date",)), 2) == "date"


def test_ambiguous_century_needs_the_option(make_table):
    cells = ["1/31/99", "1/31/65", "2/1/04"]
    with pytest.raises(ValueError, match=r"row 3.*--first-year"):
        parse_column(make_table(cells), "x", "date")
    expected = np.array(["1999-01-31", "1965-01-31", "2004-02-01"], "M8[us]")
    np.testing.assert_array_equal(
        parse_column(make_table(cells, first_year=1930), "x", "date"), expected
    )


@pytest.mark.parametrize("date_format", ["%Y-%m-%dT%H:%M:%S%:z", "%d/%m/%Y %H:%M %z"])
def test_offsets_are_converted_to_the_given_zone(make_table, date_format):
    instants = pd.date_range("2024-03-20", periods=4, freq="7D", tz="Europe/Paris")
    table = make_table([instant.to_pydatetime().strftime(date_format) for instant in instants])
    assert list(parse_column(table, "x", "date", "Asia/Tokyo")) == list(instants)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    dates=st.lists(
        st.datetimes(datetime(1930, 1, 1), datetime(2029, 12, 31)), min_size=1, max_size=4
    ),
    date_format=st.sampled_from(["%d/%m/%y", "%d.%m.%Y", "%d-%b-%y", "%b %d, %Y", "%Y/%m/%d"]),
    time_format=st.sampled_from([" %H:%M:%S", ", %I:%M:%S %p"]),
)
def test_formatted_dates_round_trip(make_table, dates, date_format, time_format):
    cells = [value.strftime(date_format + time_format) for value in dates]
    actual = parse_column(make_table(cells, dates="day-first", first_year=1930), "x", "date")
    assert actual.tolist() == [value.replace(microsecond=0) for value in dates]


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cells=st.lists(st.text("0129.,-/: e%$(N", min_size=1, max_size=11), min_size=1, max_size=3),
    kind=st.sampled_from(["number", "date", "duration"]),
)
def test_arbitrary_cells_parse_or_raise_an_error_with_their_row(make_table, cells, kind):
    table = make_table(cells, header_row=1, footer_rows=0)
    try:
        message = f"{len(parse_column(table, 'x', kind))} values"
    except ValueError as error:
        message = str(error)
    assert re.search(rf"^{len(table)} values$|row \d, column 'x'", message)
