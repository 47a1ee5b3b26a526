import csv
import io
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from sharpfit.tables.parsing.columns import parse_column
from sharpfit.tables.writers.dispatch import write_table

SALES = 'zip,price,note\n00501,2.50,"a, ""b"""\n98178,10,\n'
FORMULA_LIKE_TEXT = [
    "=1+1",
    "@SUM(A1)",
    "+A1",
    "-A1-B1",
    "-2+3",
    "+cmd|' /C calc'!A0",
    "{=A1}",
    "<r><t>x</t></r>",
]


@pytest.fixture
def write_file(tmp_path):
    def write_file(table, name, **columns):
        path = tmp_path / name
        write_table([table.append_columns(columns)], path, path)
        return path

    return write_file


def read_sheet_values(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


def test_csv_copies_input_cells_verbatim(read_content, write_file):
    path = write_file(read_content(SALES), "out.csv", fitted=np.array([0.1 + 0.2, np.nan]))
    assert path.read_text() == (
        'zip,price,note,fitted\n00501,2.50,"a, ""b""",0.30000000000000004\n98178,10,,\n'
    )


def test_csv_keeps_the_inputs_dialect(read_content, write_file):
    table = read_content("Größe;x\n1,5;2\n".encode("cp1252"))
    path = write_file(table, "out.csv", fitted=np.array([0.25]))
    assert path.read_bytes() == "Größe;x;fitted\n1,5;2;0,25\n".encode("utf-8-sig")


@pytest.mark.parametrize("name", ["out.tsv", "out.csv.gz", "out.tsv.bz2", "OUT.CSV.XZ"])
def test_extension_gives_the_format(read_content, write_file, name):
    separator = "\t" if "tsv" in name else ","
    written = pd.read_csv(write_file(read_content(SALES), name), sep=separator, dtype=str)
    pd.testing.assert_frame_equal(written, pd.read_csv(io.StringIO(SALES), dtype=str))


def test_list_in_a_cell_is_not_taken_for_a_decimal_comma(read_content, write_file):
    table = read_content('rooms,x\n"1,5",2\n')
    assert write_file(table, "out.csv", fitted=np.array([0.25])).read_text().endswith(",2,0.25\n")
    assert read_sheet_values(write_file(table, "out.xlsx"))[1] == ["1,5", 2]


def test_no_column_is_overwritten(read_content, write_file):
    path = write_file(read_content("Fitted,fitted_2\n1,2\n"), "out.csv", fitted=np.array([3]))
    assert path.read_text() == "Fitted,fitted_2,fitted_3\n1,2,3\n"


def test_typed_formats_get_numbers_but_codes_stay_text(read_content, write_file):
    table = read_content(
        "zip,price,card,exponent\n00501,2.50,12345678901234567,1E5\n98178,10,1,2E5\n"
    )
    expected = [["00501", 2.5, "12345678901234567", "1E5"], ["98178", 10, "1", "2E5"]]
    assert read_sheet_values(write_file(table, "out.xlsx"))[1:] == expected
    assert pd.read_parquet(write_file(table, "out.parquet")).to_numpy().tolist() == expected


def test_parquet_types_survive(read_content, write_file):
    cells = pa.table(
        {
            "day": [date(1850, 1, 31), date(2024, 1, 31)],
            "moment": pa.array([datetime(2024, 1, 31, 6), None], pa.timestamp("ns", "UTC")),
            "money": [Decimal("1.10"), None],
            "tags": [["a", "b"], []],
            "code": pa.array(["007", "1"]).dictionary_encode(),
            "big": [2**62, 1],
            "size": [np.inf, np.nan],
        }
    )
    stream = io.BytesIO()
    parquet.write_table(cells, stream)
    table = read_content(stream.getvalue())
    written = parquet.read_table(write_file(table, "out.parquet"))
    assert written.drop_columns("size").equals(cells.drop_columns("size"))
    assert read_sheet_values(write_file(table, "out.xlsx"))[1] == [
        *("1850-01-31", datetime(2024, 1, 31, 6), 1.1, "['a', 'b']", "007", str(2**62), "inf")
    ]
    assert pd.read_csv(write_file(table, "out.csv"), dtype=str)["money"][0] == "1.10"


def test_workbooks_cells_keep_their_types(read_content, write_file):
    rows = [["mixed", "code", "day"], [1.5, "12", datetime(2024, 1, 31)], ["n/a", "13", None]]
    book = openpyxl.Workbook()
    stream = io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(stream)
    assert read_sheet_values(write_file(read_content(stream.getvalue()), "out.xlsx")) == rows


def test_workbooks_codes_and_times_become_plain_text(read_content, write_file):
    book = openpyxl.Workbook()
    stream = io.BytesIO()
    book.active.append(["code", "when", "clock", "took"])
    cells = [123456789012345, datetime(2024, 1, 31, 6), time(13, 30), timedelta(hours=30.25)]
    book.active.append(cells)
    book.save(stream)
    table = read_content(stream.getvalue())
    line = write_file(table, "out.csv").read_text().splitlines()[1]
    assert line == "123456789012345,2024-01-31 06:00:00,13:30:00,30:15:00"
    assert read_sheet_values(write_file(table, "out.xlsx"))[1] == cells
    assert parse_column(table, "took", "number") == [30.25]


def test_text_never_becomes_a_formula(read_content, write_file):
    plain_text = [
        "-5",
        "-1e+5",
        "+44 (20) 7946",
        "@name",
        "-",
        "a=b",
        "- fixed roof",
        "- roof (a & b)",
        "+1-555-0100",
    ]
    table = read_content("\n".join(["=head", *FORMULA_LIKE_TEXT, *plain_text]), header_row=1)
    sheet = openpyxl.load_workbook(write_file(table, "out.xlsx")).active
    assert [cell.value for (cell,) in sheet] == ["=head", *FORMULA_LIKE_TEXT, *plain_text]
    assert {cell.data_type for (cell,) in sheet} == {"s"}
    escaped = ["'" + text for text in ["=head", *FORMULA_LIKE_TEXT[:-2]]]
    assert (
        write_file(table, "out.csv").read_text().splitlines()
        == escaped + FORMULA_LIKE_TEXT[-2:] + plain_text
    )


def test_long_decimals_and_the_first_date_survive_a_workbook(read_content, write_file):
    identifiers = [Decimal("12345678901234567890"), Decimal("12345678901234567891")]
    dates = [datetime(1900, 1, 1), datetime(1900, 1, 1, 6)]
    table = read_content(pd.DataFrame({"id": identifiers, "day": dates}).to_parquet())
    expected = [[str(identifier), day] for identifier, day in zip(identifiers, dates, strict=True)]
    assert read_sheet_values(write_file(table, "out.xlsx"))[1:] == expected
    table = read_content(
        "id,x\n1234567890.1234567891,0.30000000000000004\n1234567890.1234567892,2.5\n"
    )
    assert read_sheet_values(write_file(table, "out.xlsx"))[2] == ["1234567890.1234567892", 2.5]


def test_pandas_reads_parquet_with_integer_names_and_a_named_index(read_content, write_file):
    frame = pd.DataFrame(
        {1: pd.array([1, None]), 2: [0.5, 1.5]}, pd.RangeIndex(5, 9, 2, name="key")
    )
    cells = pa.table(frame)
    stale = {b"org.apache.spark.sql.parquet.row.metadata": b"{}"}
    stream = io.BytesIO()
    parquet.write_table(cells.replace_schema_metadata(cells.schema.metadata | stale), stream)
    table = read_content(stream.getvalue())
    path = write_file(table, "out.parquet", fitted=np.array([3.0, 4.0]))
    pd.testing.assert_frame_equal(
        pd.read_parquet(path), frame.rename(columns=str).assign(fitted=[3.0, 4.0])
    )
    assert list(parquet.read_schema(path).metadata) == [b"pandas"]
    assert pd.read_csv(write_file(table, "out.csv"))["key"].tolist() == [5, 7]


def test_repeated_names_are_numbered_in_parquet(read_content, write_file):
    assert list(pd.read_parquet(write_file(read_content("a,a,a_2\n1,2,3\n"), "out.parquet"))) == [
        "a",
        "a_3",
        "a_2",
    ]


def test_text_too_long_for_a_workbook_is_rejected(read_content, write_file):
    with pytest.raises(ValueError, match="Row 2, column 'b'"):
        write_file(read_content(f"a,b\n1,{'x' * 40_000}\n"), "out.xlsx")


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cells=st.lists(st.text(',;\t"\r\n é1a', max_size=6), min_size=1, max_size=8),
    value=st.floats(allow_nan=False),
)
def test_output_round_trips_through_the_csv_module(read_content, write_file, cells, value):
    table = read_content(pd.DataFrame({"text": cells}).to_parquet())
    path = write_file(table, "out.csv", value=np.full(len(cells), value))
    with path.open(encoding="utf-8", newline="") as stream:
        rows = list(csv.reader(stream))[1:]
    assert [(text, float(number)) for text, number in rows] == [(cell, value) for cell in cells]
