"""Runs benchmark suites and prints their tables as Markdown.

A suite is a module of `benchmarks.suites` with a function `run(quick)` that yields tables.
Its docstring states the method. `benchmarks.pages` describes how `--write` updates the manual.
"""

import argparse
import pkgutil
from importlib import import_module

from benchmarks import pages, suites
from benchmarks.measure import RESULTS, describe_machine


def main():
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(names)}; default: all")
    parser.add_argument("--quick", action="store_true", help="smaller inputs and fewer repeats")
    parser.add_argument("--write", action="store_true", help="update the suites' blocks in docs/")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"no suite is called {', '.join(sorted(unknown))}")
    if arguments.write and (missing := [it for it in arguments.suites if not pages.find_page(it)]):
        parser.error(f"no page in docs/ has a block for {', '.join(missing)}")
    RESULTS.mkdir(exist_ok=True)
    print(describe_machine(), end="\n\n", flush=True)
    for name in arguments.suites or names:
        suite = import_module(f"benchmarks.suites.{name}")
        tables = []
        for table in suite.run(arguments.quick):
            print(table, end="\n\n", flush=True)
            tables.append(str(table))
            report = pages.format_report(name, suite, tables, arguments.quick)
            (RESULTS / f"{name}.md").write_text(f"{report}\n", encoding="utf-8")
        if arguments.write and tables and (page := pages.find_page(name)):
            pages.write_block(page, name, report)


if __name__ == "__main__":
    main()
