"""Compares a search of 16 trials with 16 full random trials of XGBoost, and prints a Markdown table.

Both validate on the same rows. Bowyer's time is that of the whole command, and the ratio counts only
if it reaches XGBoost's best validation loss.
"""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from command import Bowyer, parser
from peers import read
from workloads import WORKLOADS

TRIALS, ROUNDS = 16, 100
LOG_RANGES = {"eta": (0.02, 0.5), "min_child_weight": (0.5, 50), "lambda": (0.1, 30), "alpha": (0.01, 10)}
DEPTHS = (3, 10)
DART = {"rate_drop": 0.1, "skip_drop": 0.5}


def random_search(objective: str, files: tuple[Path, Path], threads: int) -> tuple[float, float]:
    """XGBoost's best validation loss and seconds. It too quantizes once."""
    rng, start, best = np.random.default_rng(0), time.perf_counter(), np.inf
    train = read(files[0])
    held = read(files[1], like=train.x)
    data = xgboost.QuantileDMatrix(train.x, train.y, max_bin=255, enable_categorical=True)
    validation = xgboost.QuantileDMatrix(held.x, held.y, max_bin=255, enable_categorical=True, ref=data)
    for _ in range(TRIALS):
        options: dict[str, Any] = {
            name: np.exp(rng.uniform(*np.log(ends))) for name, ends in LOG_RANGES.items()
        }
        options |= {"objective": objective, "max_bin": 255, "nthread": threads, "verbosity": 0}
        options |= {"max_depth": rng.integers(DEPTHS[0], DEPTHS[1] + 1)}
        options |= {"booster": "dart"} | DART if rng.random() < 0.5 else {}
        log: dict[str, Any] = {}
        xgboost.train(options, data, ROUNDS, evals=[(validation, "v")], evals_result=log, verbose_eval=False)
        best = min(best, *next(iter(log["v"].values())))
    return best, time.perf_counter() - start


def compare(name: str, bowyer: Bowyer) -> str:
    work = WORKLOADS[name]
    files, both = work.files(bowyer.folder), bowyer.folder / "tuning.parquet"
    parts = [pq.read_table(file) for file in files]
    marked = [part.append_column("held", pa.repeat(part is parts[1], len(part))) for part in parts]
    pq.write_table(pa.concat_tables(marked), both)
    their_loss, their_seconds = random_search(work.objective, files, bowyer.threads)

    fixed = {"objective": work.objective, "validation": "held", "n_estimators": ROUNDS}
    spaces = {name: f"hparam_log_range{ends}" for name, ends in LOG_RANGES.items()}
    spaces |= {"max_depth": f"hparam_range{DEPTHS}", "booster": "hparam_candidates(['gbtree', 'dart'])"}
    one = bowyer.train(both, fixed)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TMPDIR"] = scratch
        search = bowyer.train(both, fixed | spaces | DART | {"num_trials": TRIALS})
        left = len(list(Path(os.environ.pop("TMPDIR")).iterdir()))
    cells = [
        f"{name} | {their_loss:.4f} | {bowyer.loss(files[1]):.4f}",
        f"{their_seconds:.1f} | {search.seconds:.1f}",
        f"{their_seconds / search.seconds:.1f}x | {search.peak_mb / one.peak_mb:.2f}x | {left}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("workloads", nargs="*", default=["small"], help=", ".join(WORKLOADS))
    given = arguments.parse_args()
    print(
        "| Rows of | XGBoost's loss | Bowyer's | Its s | Bowyer s | Ratio | Memory to one fit | Files left |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name in given.workloads:
        print(compare(name, Bowyer(given.binary, given.folder, given.threads)), flush=True)


if __name__ == "__main__":
    main()
