from types import SimpleNamespace

from benchmarks import pages
from benchmarks.measure import Table

PAGE = """Before
<!-- benchmark: solver_chains -->
other
<!-- end benchmark -->
<!-- benchmark: solver -->
stale
<!-- end benchmark -->
After
"""


def test_only_the_named_block_is_replaced(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    assert pages.find_page("solver", tmp_path) == page
    assert pages.find_page("chains", tmp_path) is None
    suite = SimpleNamespace(__doc__="The method.", PEERS=["scipy"])
    report = pages.format_report("solver", suite, [Table("Times", ["ms"], [[1.2345]])], False)
    for _ in range(2):
        pages.write_block(page, "solver", report)
    assert page.read_text() == PAGE.replace("stale\n", f"\n{report}\n\n")
    for expected in ("The method.", "benchmarks solver --write", "cores", "scipy", "| 1.23 |"):
        assert expected in report
