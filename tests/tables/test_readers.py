import bz2
import csv
import gzip
import io
import lzma
import zipfile
from datetime import date, datetime
from pathlib import Path

import numpy as np
import odfdo
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sharpfit.columns import normalize_label
from sharpfit.tables.parsing.columns import parse_column, read_frame

CLEAN = "town,price,area\nZürich,1200.5,30\nKöln,-980,45.25\nSão Paulo,,12\n"
KINDS = {"town": "category", "price": "number", "area": "number"}
ROWS = [["town", "price", "area"], ["Zürich", 1200.5, 30], ["Köln", -980, 45.25]]
ROWS.append(["São Paulo", None, 12])
EXPECTED = pd.DataFrame(ROWS[1:], columns=ROWS[0])
# Sheet "sales" holds ROWS. Sheet "special" has a merge, an error and dates of the 1904 system.
XLS_CONTENT = (Path(__file__).parent / "fixtures" / "workbook.xls").read_bytes()


def make_zip(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def make_xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def make_ods(rows, edit_sheet=lambda sheet: None):
    document = odfdo.Document("spreadsheet")
    sheet = odfdo.Table("data")
    stream = io.BytesIO()
    sheet.set_values(rows)
    edit_sheet(sheet)
    document.body.clear()
    document.body.append(sheet)
    document.save(stream)
    return stream.getvalue()


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "town       price   area\nZürich    1200.5     30\n"
    "Köln      -980  45.25\nSão Paulo     NA     12\n",
    "spaces and quotes": 'town price area\nZürich 1200.5 30\nKöln -980 45.25\n"São Paulo" NA 12\n',
    "declared separator": "sep=:\n" + CLEAN.replace(",", ":"),
    "spaces after separators": CLEAN.replace(",", ", "),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "empty rows": CLEAN.replace("30\n", "30\n\n  \n,,\n") + ",\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "title": "Prices, by town\n\n" + CLEAN,
    "padded title": "Prices,,\nTarget,price,\n" + CLEAN,
    "names in capitals": CLEAN.replace("town,price,area", " TOWN ,Price , AREA"),
    "units": CLEAN.replace("area\n", "area\n,€ / m2,(m²)\n"),
    "units and dashes": CLEAN.replace("area\n", "area\n-,$,-\n"),
    "a rule below the header": CLEAN.replace("area\n", "area\n----,-----,----\n"),
    "totals": CLEAN + "Total,220.5,87.25\n",
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": make_zip(table=CLEAN),
    "parquet": EXPECTED.to_parquet(),
    "workbook": make_xlsx(data=ROWS),
    "workbook with notes first": make_xlsx(notes=[["Read me"]], data=[["Prices"], [], *ROWS]),
    "workbook with units": make_xlsx(data=[ROWS[0], ["name", "1000 USD", "[ha]"], *ROWS[1:]]),
    "old workbook": XLS_CONTENT,
    "open document": make_ods(ROWS),
    "workbook of text": make_xlsx(data=list(csv.reader(CLEAN.splitlines()))),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_every_variant_gives_the_same_table(read_content, variant):
    table = read_content(EQUIVALENT_FILES[variant], ["price", "area"])
    assert len(table.names) == 3
    frame = read_frame(table, KINDS)
    pd.testing.assert_frame_equal(frame.assign(town=frame["town"].map(normalize_label)), EXPECTED)


@pytest.mark.parametrize("variant", ["title", "semicolons", "decimal commas", "workbook"])
def test_header_is_found_without_hints(read_content, variant):
    assert read_content(EQUIVALENT_FILES[variant]).names == list(KINDS)


@pytest.mark.parametrize(
    ("variant", "expected_note"),
    [
        ("empty rows", "3 empty rows"),
        ("title", "Row 3 names the columns"),
        ("totals", "Row 5 says 'Total'"),
        ("units", "Row 2 is left out as a row of units"),
        ("cp1252", "Windows-1252"),
        ("workbook with notes first", "sheet 'data'"),
    ],
)
def test_nothing_is_skipped_or_assumed_silently(read_content, variant, expected_note):
    assert expected_note in " ".join(read_content(EQUIVALENT_FILES[variant], ["price"]).notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("<html>\n<table><tr><th>a</th></tr>\n</table>", "is HTML"),
        ('[{"a": 1}, {"a": 2}]', "or JSON"),
        ("a,b\n,\n\n", "no rows"),
        ("1,2\n3,4\n", "no row of column names"),
        ("a,b\n1,2\n3\n", "row 3 has 1 field where the header has 2"),
        ("a,b\n1,2\n\n3,4,5\n", "row 4 has 3 fields"),
        ("a,b\n1,2,\n3,4,5\n", "row 3.*beyond the last column"),
        ('a,b\n1,"x\n2,y\n3,z\n', "row 2: a double quote"),
        ('a,b\n1,"x\n2,"y\n3,z\n', "row 2: a double quote"),
        ('a,b\n"1,x\n2,y\n', "row 2: a double quote"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "truncated"),
        (EXPECTED.to_parquet()[:-9], "cannot be read as Parquet"),
        (make_zip(one=CLEAN, two=CLEAN), "holds 2 files"),
        (make_zip(**{"[Content_Types].xml": ""}), "cannot be opened as a workbook"),
        (make_xlsx(one=[["a"], [1]], two=[["a"], [2]]), "--sheet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_invalid_file_is_rejected_with_its_cause(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content, ["a"])


def test_options_override_inference(read_content):
    assert read_content("город\n1\n".encode("cp1251"), encoding="cp1251").names == ["город"]
    assert read_content("a b\n1 2\n", separator=" ").names == ["a", "b"]
    assert read_content("x,y,z\n1,2\n3,4\n", header_row=2).names == ["1", "2"]
    assert len(read_content(EQUIVALENT_FILES["totals"], footer_rows=0)) == 4
    assert len(read_content(CLEAN + "\nSource: us\n\n", footer_rows=2)) == 2
    assert len(read_content(make_xlsx(data=ROWS), footer_rows=2)) == 1
    two = make_xlsx(one=[["a"], [1]], two=[["a"], [2]])
    assert parse_column(read_content(two, ["a"], sheet="two"), "a", "number") == [2]


@pytest.mark.parametrize("text", ["€2", "\u22125", "é", "東京", "Â£"])
def test_valid_utf8_is_never_taken_for_another_encoding(read_content, text):
    assert read_content(f'x;y\n"{text}";1\n').cells["x"].to_pylist() == [text]


@pytest.mark.parametrize(
    "first", ["Bern,,", "Bern,NA,-", "Lyon,n.d.,", "Bern,unknown,3", "Bern,5 kg,", ",#REF!,#REF!"]
)
def test_first_row_with_invalid_cells_is_not_a_units_row(read_content, first):
    assert len(read_content(f"town,a,b\n{first}\nLyon,1,2\nGraz,3,4\n")) == 3


def test_total_is_an_ordinary_label_when_other_rows_have_it(read_content):
    assert len(read_content("firm,x\nTotal,1\nShell,2\nTotal,3\n")) == 3


def test_single_column_keeps_its_decimal_commas(read_content):
    assert list(parse_column(read_content("x\n1,5\n2,25\n", ["x"]), "x", "number")) == [1.5, 2.25]


def test_row_that_starts_with_a_hash_is_data(read_content):
    with pytest.raises(ValueError, match="row 3, column 'a': '#DIV/0!'"):
        parse_column(read_content("a,b\n1,2\n#DIV/0!,4\n"), "a", "number")


def test_row_numbers_count_titles_empty_rows_and_multi_line_cells(read_content):
    table = read_content('Title\n\na,b\n1,"two\nlines"\n\n \noops,x\n', ["a"])
    with pytest.raises(ValueError, match="row 7, column 'a': 'oops'"):
        parse_column(table, "a", "number")


def test_misspelt_column_gets_a_suggestion(read_content):
    with pytest.raises(ValueError, match="Did you mean 'price'"):
        read_content(CLEAN, ["prize"]).find_column("prize")


def test_unknown_separator_gets_a_hint(read_content):
    with pytest.raises(ValueError, match="give --separator"):
        read_content("a:b\n1:2\n", ["a"]).find_column("a")


def test_duplicate_names_are_rejected_only_when_used(read_content):
    table = read_content("a,a,b,B\n1,2,3,4\n")
    assert table.find_column("B") == 3
    with pytest.raises(ValueError, match="columns 1 and 2"):
        table.find_column("a")


def test_workbooks_numbers_are_exact_beside_text(read_content):
    table = read_content(make_xlsx(data=[["a"], [1.234], ["2,5"], ["n/a"]]), decimal="comma")
    np.testing.assert_array_equal(parse_column(table, "a", "number"), [1.234, 2.5, np.nan])


def test_workbooks_errors_and_padded_codes_are_read_as_shown(read_content):
    book = openpyxl.Workbook()
    stream = io.BytesIO()
    for row in ([], [None, "zip", "a"], [None, 501, 1.5], [None, 98178, "#DIV/0!"]):
        book.active.append(row)
    book.active["B3"].number_format = book.active["B4"].number_format = "00000"
    book.save(stream)
    table = read_content(stream.getvalue())
    assert table.cells["zip"].to_pylist() == ["00501", "98178"]
    with pytest.raises(ValueError, match="row 4, column 'a': '#DIV/0!'"):
        parse_column(table, "a", "number")


def test_xls_errors_merges_and_1904_dates(read_content):
    table = read_content(XLS_CONTENT, ["ratio"])
    assert table.cells["region"].to_pylist() == ["north", "north"]
    expected = np.array(["2024-01-31", "2024-02-01T06:30"], "M8[us]")
    np.testing.assert_array_equal(parse_column(table, "day", "date"), expected)
    np.testing.assert_array_equal(
        parse_column(table, "sale_date", "date"), expected.astype("M8[D]")
    )
    with pytest.raises(ValueError, match="row 3, column 'ratio': '#DIV/0!'"):
        parse_column(table, "ratio", "number")


def test_ods_errors_and_merges(read_content):
    def edit_sheet(sheet):
        sheet.set_span("A2:A3")
        error = sheet.get_cell("B3")
        error.set_attribute("office:string-value", "")
        error.set_attribute("calcext:value-type", "error")
        sheet.set_cell("B3", error)

    table = read_content(
        make_ods([["region", "ratio"], ["north", 1.5], [None, "#DIV/0!"]], edit_sheet)
    )
    assert table.cells["region"].to_pylist() == ["north", "north"]
    with pytest.raises(ValueError, match="row 3, column 'ratio': '#DIV/0!'"):
        parse_column(table, "ratio", "number")


def test_xlsx_merges_and_1904_day_numbers(read_content):
    book = openpyxl.Workbook()
    book.epoch = datetime(1904, 1, 1)
    rows = [["Sales report"], ["region", "sales"], [None, "date", "low", "high"]]
    for row in [*rows, ["north", 43860, 5], [None, 43861, 6, 7]]:
        book.active.append(row)
    for cell_range in ("A1:D1", "A2:A3", "B2:D2", "A4:A5", "C4:D4"):
        book.active.merge_cells(cell_range)
    stream = io.BytesIO()
    book.save(stream)
    table = read_content(stream.getvalue())
    assert table.cells.select(["region", "high"]).to_pydict() == {
        "region": ["north"] * 2,
        "high": [5, 7],
    }
    assert parse_column(table, "date", "date")[0] == np.datetime64("2024-01-31")


def test_invalid_byte_in_utf8_is_located(read_content):
    content = CLEAN.encode().replace(b"-980", b"-9\xe980")
    position = content.index(b"\xe9") + 1
    with pytest.raises(ValueError, match=f"line 3, byte {position} is 0xe9.*--encoding"):
        read_content(content)


def test_skip_rows_drops_format_rows_comments_and_repeated_headers(read_content):
    content = "site,flow\n5s,14n\nA,1\nB,2\nsite,flow\nC,3\nD,4\n"
    with pytest.raises(ValueError, match=r"'14n'.*--skip-rows 2"):
        parse_column(read_content(content), "flow", "number")
    with pytest.raises(ValueError, match=r"'flow'.*--skip-rows 5"):
        parse_column(read_content(content, skip_rows=("2",)), "flow", "number")
    with pytest.raises(ValueError, match="--skip-rows 8"):
        read_content(content + "# gauge moved\nE,5\n")
    rows = list(csv.reader(content.splitlines()))
    for file in (content + "# gauge moved\n", make_xlsx(data=rows)):
        assert list(
            parse_column(read_content(file, skip_rows=("2", "4-5", "8")), "flow", "number")
        ) == [1, 3, 4]


@pytest.mark.parametrize("requested_columns", [[], ["co2"]])
@pytest.mark.parametrize("title", ["", "# Monthly co2 at one site, in ppm, by year\n# "])
def test_space_aligned_table(read_content, title, requested_columns):
    table = read_content(
        f"{title}year month    co2\n 1958  3  315.71\n1958 10\t99.5 \n", requested_columns
    )
    assert table.cells.to_pydict() == {
        "year": ["1958"] * 2,
        "month": ["3", "10"],
        "co2": ["315.71", "99.5"],
    }


def test_printed_data_frame_with_row_labels(read_content):
    frame = pd.DataFrame({"town": ["Lyon", "Graz"], "price": [1.5, 22.25]})
    expected = {"": ["0", "1"], "town": ["Lyon", "Graz"], "price": ["1.50", "22.25"]}
    assert read_content(frame.to_string()).cells.to_pydict() == expected


def test_single_column_with_spaces_is_not_split(read_content):
    assert read_content("sale price\n12\n13\n").names == ["sale price"]
    assert read_content("sale price\n1 200\n1 300\n", ["sale price"]).names == ["sale price"]


def test_last_row_is_dropped_only_if_it_is_an_aggregate(read_content):
    content = "rating,x\nGood,10\nPoor,30\nAverage,{}\n"
    assert len(read_content(content.format(20))) == 2
    with pytest.raises(ValueError, match=r"row 4.*--footer-rows 0"):
        read_content(content.format(27))


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    titles=st.lists(st.text("Ab 1,;|.#", max_size=15), max_size=3),
    names=st.lists(st.sampled_from(["town", "é", "x1", "Year", "b_2"]), unique=True, min_size=1),
    separator=st.sampled_from([",", ";", "\t", "|", " ", "   "]),
)
def test_header_is_found_below_any_titles(read_content, titles, names, separator):
    rows = [["price", *names], *([str(row)] * (len(names) + 1) for row in range(3))]
    table = read_content("\n".join([*titles, *map(separator.join, rows)]), ["price"])
    assert table.names == rows[0]
    assert table.cells["price"].to_pylist() == ["0", "1", "2"]


def test_unlabelled_totals_are_detected(read_content):
    content = "a\n" + "".join(f"{value}\n" for value in [*range(10), 45])
    with pytest.raises(ValueError, match=r"row 12.*--footer-rows 1"):
        parse_column(read_content(content), "a", "number")
    assert parse_column(read_content(content, footer_rows=0), "a", "number")[-1] == 45
    assert parse_column(read_content(content, footer_rows=1), "a", "number")[-1] == 9


@pytest.mark.parametrize("save", [lambda rows: make_xlsx(data=rows), make_ods])
def test_workbooks_dates_keep_their_times(read_content, save):
    table = read_content(save([["day"], [date(2024, 1, 31)], [datetime(2024, 2, 1, 6, 30)]]))
    expected = np.array(["2024-01-31", "2024-02-01T06:30"], "M8[us]")
    np.testing.assert_array_equal(parse_column(table, "day", "date"), expected)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cells=st.lists(st.text(',;\t"\r\n #é1a', max_size=6), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_module_output_round_trips(read_content, cells, separator, quoting):
    stream = io.StringIO(newline="")
    csv.writer(stream, delimiter=separator, quoting=quoting).writerows(
        [("key", "text"), *enumerate(cells)]
    )
    table = read_content(stream.getvalue(), ["key"])
    assert table.cells["text"].fill_null("").to_pylist() == cells
