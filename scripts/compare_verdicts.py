"""Compares the checkers' verdicts with known ones.

Usage: compare_verdicts.py VERDICTS.tsv

The file has the columns path, model and verdict. Paths are relative to its folder.
"""

import csv
import sys
from pathlib import Path

from kvstore_chaos.checkers import Limits, check
from kvstore_chaos.history import read_history


def main(verdicts: Path) -> int:
    with verdicts.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    matches = 0
    for row in rows:
        history = read_history(verdicts.parent / row["path"])
        verdict = check(history, row["model"], limits=Limits(seconds=60))
        if verdict.status == row["verdict"]:
            matches += 1
        else:
            print(f"{row['path']}: {verdict.status}, not {row['verdict']}. {verdict.reason}")
    print(f"{matches} of {len(rows)} verdicts match")
    return 0 if rows and matches == len(rows) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
