"""Writes gpu.md or cpu.md, as the run had a GPU or not, and its charts."""

import argparse
from pathlib import Path

from benches.report import charts, page, rows


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.report", description=__doc__)
    parser.add_argument("json", nargs="+", type=Path, help="from `pytest benches --benchmark-json`")
    parser.add_argument("--into", type=Path, required=True, help="a folder")
    given = parser.parse_args()
    try:
        run = rows.read(given.json)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    path = given.into / ("gpu.md" if run.setting["gpu"] else "cpu.md")
    given.into.mkdir(parents=True, exist_ok=True)
    path.write_text(page.page(run, dict(charts.write(run, path))), "utf-8")
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
