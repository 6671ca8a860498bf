"""Times SHAP values in Bowyer and XGBoost, on one thread, for the same XGBoost models and rows.

    python benches/shap.py target/release/bowyer

Bowyer's time is that of the whole command, with reading the model and the rows.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

FEATURES = ["month", "day", "sched_dep_time", "dep_delay", "carrier", "origin", "dest", "distance"]
# Depth, trees, rows.
CASES = [(6, 100, 20_000), (12, 20, 4_000)]


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(bowyer: Path, folder: Path) -> None:
    flights = pd.read_parquet(Path(__file__).parent.parent / "testdata/flights.parquet")
    flights = flights.dropna(subset="arr_delay").sample(50_000, random_state=0)
    table = flights[FEATURES].astype(dict.fromkeys(["carrier", "origin", "dest"], "category"))
    data = xgboost.DMatrix(table, flights.arr_delay, enable_categorical=True)
    for depth, trees, rows in CASES:
        booster = xgboost.train({"max_depth": depth, "nthread": 1}, data, trees)
        booster.save_model(folder / "m.ubj")
        table.head(rows).to_parquet(folder / "rows.parquet", index=False)
        test = xgboost.DMatrix(table.head(rows), enable_categorical=True)
        start = time.process_time()
        expected = booster.predict(test, pred_contribs=True)
        theirs = time.process_time() - start

        script = """CREATE OR REPLACE MODEL m FROM 'm.ubj';
            COPY (SELECT predict_contrib('m') AS c FROM 'rows.parquet') TO 'c.arrow'"""
        start = children_seconds()
        subprocess.run([bowyer, "--threads", "1", "-c", script], cwd=folder, check=True, capture_output=True)
        ours = children_seconds() - start
        found = pd.json_normalize(pd.read_feather(folder / "c.arrow").c.tolist()).to_numpy()
        error = np.abs(np.roll(found, -1, axis=1) - expected).max()
        print(f"depth {depth}: XGBoost {theirs:.2f} s, Bowyer {ours:.2f} s, largest difference {error:.1e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).resolve(), Path(temporary))
