"""Adds rows to the results in a folder, and writes its pages and charts again.

A row replaces an earlier one of its name. All others stay, as they are in the folder's data files.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from benches.report import charts, page, rows


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benches.report", description=__doc__)
    parser.add_argument("parts", nargs="*", type=Path, help="from `pytest benches --record`")
    parser.add_argument("--into", type=Path, required=True, help="a folder")
    parser.add_argument(
        "--commit", help="that the parts measured, if they ran outside the checkout"
    )
    parser.add_argument("--note", help="anything unusual in how the parts ran")
    return parser


def _updated(given: argparse.Namespace) -> dict[page.Page, rows.Results]:
    pages = {kind: rows.Results() for kind in (page.GPU, page.CPU)}
    for kind, results in pages.items():
        if (path := given.into / f"{kind.name}.jsonl").exists():
            for row, run in rows.read(path):
                results.add(row, run)
    for path in given.parts:
        for row, run in rows.read(path):
            run = replace(run, commit=given.commit or run.commit, note=given.note or run.note)
            pages[page.GPU if run.gpu else page.CPU].add(row, run)
    return {kind: results for kind, results in pages.items() if results.rows}


def main() -> None:
    parser = _parser()
    given = parser.parse_args()
    try:
        pages = _updated(given)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not pages:
        parser.error("there are no rows")
    given.into.mkdir(parents=True, exist_ok=True)
    for kind, results in pages.items():
        path = given.into / f"{kind.name}.md"
        path.write_text(page.page(results, charts.write(results, path), kind), "utf-8")
        results.save(path.with_suffix(".jsonl"))
        print(f"Wrote {path}")


if __name__ == "__main__":
    main()
