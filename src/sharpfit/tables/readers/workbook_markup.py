"""Reads from a workbook's XML what calamine does not report."""

import io
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # the first and last (row, column)

_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_RELATIONSHIP_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
# The BIFF record Date1904 with the value 1, and the start of the record that follows it.
_XLS_1904_RECORD = b"\x22\x00\x02\x00\x01\x00\x0e\x00\x02\x00"


class WorkbookMarkup:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        self._names = set(self._archive.namelist() if self._archive else ())

    def _read_member(self, name: str, size: int = -1) -> bytes:
        if self._archive is None or name not in self._names:
            return b""
        with self._archive.open(name) as stream:
            return stream.read(size)

    def estimate_text_bytes(self) -> float:
        """Estimate the size of an .xlsx file's shared strings once each cell has its own copy."""
        name = "xl/sharedStrings.xml"
        head = self._read_member(name, 1024)
        counts = dict(re.findall(rb' (count|uniqueCount)="([1-9]\d*)"', head))
        if self._archive is None or len(counts) < 2:
            return 0
        uses_per_string = int(counts[b"count"]) / int(counts[b"uniqueCount"])
        return self._archive.getinfo(name).file_size * uses_per_string

    def may_have_excel_merges(self) -> bool:
        """Return whether calamine should load merged cells, which parses each sheet twice."""
        sheets = (name for name in self._names if name.startswith("xl/worksheets/"))
        return self._archive is None or any(
            name.endswith(".bin") or b"mergeCell" in self._read_member(name) for name in sheets
        )

    def uses_1904_epoch(self) -> bool:
        if self._archive is None:
            return _XLS_1904_RECORD in self._content
        xml = self._read_member("xl/workbook.xml") or self._read_member("content.xml")
        return bool(re.search(rb'date1904="(?:1|true)"|null-date table:date-value="1904', xml))

    def find_zero_padded_cells(self, sheet_name: str) -> Iterator[tuple[int, int, int]]:
        """Yield the row, column and width of each .xlsx cell with a format such as 00000."""
        if not re.search(rb'formatCode="00+"', xml := self._read_member("xl/styles.xml")):
            return
        from xlsxwriter.utility import xl_cell_to_rowcol

        styles = ElementTree.fromstring(xml)
        codes = {
            node.get("numFmtId"): node.get("formatCode", "")
            for node in styles.iterfind("{*}numFmts/*")
        }
        formats = [codes.get(node.get("numFmtId"), "") for node in styles.iterfind("{*}cellXfs/*")]
        widths = {
            str(index): len(code) for index, code in enumerate(formats) if re.fullmatch("00+", code)
        }
        workbook = ElementTree.fromstring(self._read_member("xl/workbook.xml"))
        sheet = next(it for it in workbook.iterfind("{*}sheets/*") if it.get("name") == sheet_name)
        for node in ElementTree.fromstring(self._read_member("xl/_rels/workbook.xml.rels")):
            if node.get("Id") == sheet.get(_RELATIONSHIP_ID):
                xml = self._read_member("xl/" + node.attrib["Target"].removeprefix("/xl/"))
                for match in re.finditer(rb'<(?:\w+:)?c r="(\w+)"[^>]* s="(\d+)"', xml):
                    if width := widths.get(match[2].decode()):
                        row, column = xl_cell_to_rowcol(match[1].decode())
                        yield row, column, width

    def find_ods_merged_ranges(self, sheet_name: str) -> list[CellRange]:
        if b"-spanned" not in (xml := self._read_member("content.xml")):
            return []

        def get_count(node: ElementTree.Element, attribute: str) -> int:
            return int(node.get(f"{_ODS_TABLE}number-{attribute}", 1))

        sheets = ElementTree.fromstring(xml).iter(f"{_ODS_TABLE}table")
        sheet = next(node for node in sheets if node.get(f"{_ODS_TABLE}name") == sheet_name)
        ranges = []
        row = 0
        for row_node in sheet.iter(f"{_ODS_TABLE}table-row"):
            column = 0
            for cell in row_node:
                bottom = row + get_count(cell, "rows-spanned") - 1
                right = column + get_count(cell, "columns-spanned") - 1
                if (bottom, right) != (row, column):
                    ranges.append(((row, column), (bottom, right)))
                column += get_count(cell, "columns-repeated")
            row += get_count(row_node, "rows-repeated")
        return ranges
