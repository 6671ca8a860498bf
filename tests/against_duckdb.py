"""Runs the generated queries in DuckDB too, and prints those whose rows differ from Bowyer's.

BOWYER_KEEP=/tmp/kept cargo test --test main generated_queries
python tests/against_duckdb.py /tmp/kept
"""

import json
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path

import duckdb


def text(value: object) -> str:
    """One spelling for a value, whether it is DuckDB's or the text of Bowyer's."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).lower()
    for parse in (lambda cell: float(cell) + 0.0, datetime.fromisoformat, str):
        try:
            return str(parse(str(value)))
        except ValueError:
            continue
    raise AssertionError


def main() -> None:
    tally: Counter[str] = Counter()
    for record in sorted(Path(sys.argv[1]).glob("*/queries.json")):
        database = duckdb.connect(config={"threads": 1, "disabled_optimizers": "statistics_propagation"})
        for table in record.parent.glob("*.parquet"):
            database.read_parquet(str(table)).create(table.stem)
        for case in json.loads(record.read_text()):
            if "predict" in case["query"] or case["rows"] is None:
                tally["with predictions" if case["rows"] is not None else "refused by Bowyer"] += 1
                continue
            try:
                expected = database.sql(case["query"]).fetchall()
            except duckdb.Error:
                tally["refused by DuckDB"] += 1
                continue
            ours, theirs = (
                Counter(tuple(map(text, row)) for row in rows) for rows in (case["rows"], expected)
            )
            tally["equal" if ours == theirs else "different"] += 1
            if ours != theirs:
                print(f"seed {record.parent.name}: {case['query']}")
                print(f"  only Bowyer: {list((ours - theirs).items())[:3]}")
                print(f"  only DuckDB: {list((theirs - ours).items())[:3]}")
    print(dict(tally))
    sys.exit(tally["different"] > 0)


if __name__ == "__main__":
    main()
