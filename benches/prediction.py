"""Times prediction with 500 trees beside the peers, and prints a Markdown table.

Each trainer predicts with its own model of the same rows and settings.
"""

import ctypes
import dataclasses
import functools
import importlib
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from command import Bowyer, literal, parser
from peers import PEERS, read
from workloads import WORKLOADS

SHAP_ROWS = 256
SINGLE_ROWS = 2000
LONG_SECONDS = 3
# Name: the table, and the trees' shape.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "depth 6": ("dense", {}),
    "depth 8": ("dense", {"max_depth": 8}),
    "255 leaves": ("dense", {"max_depth": 0, "max_leaves": 255}),
    "categories": ("flights", {}),
}


def seconds(work: Callable[[], object]) -> float:
    """The least of three runs, unless the first is long."""

    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    first = once()
    return first if first > LONG_SECONDS else min(first, once(), once())


def xgboost_row_seconds(booster: xgboost.Booster, matrix: Any) -> float:
    """Through the C interface, on one thread, since the Python wrapper costs more than the prediction."""
    booster.set_param({"nthread": 1})
    rows = [np.ascontiguousarray(matrix[row : row + 1]) for row in range(SINGLE_ROWS)]
    described = [json.dumps(row.__array_interface__).encode() for row in rows]
    settings = {"type": 1, "training": False, "iteration_begin": 0, "iteration_end": 0, "missing": np.nan}
    config = json.dumps(settings | {"strict_shape": False, "cache_id": 0}).encode()
    outputs = [ctypes.byref(ctypes.c_uint64()) for _ in range(3)]
    library = vars(xgboost.core)["_LIB"]
    predict = functools.partial(library.XGBoosterPredictFromDense, booster.handle)
    assert predict(described[0], config, None, *outputs) == 0
    return seconds(lambda: [predict(row, config, None, *outputs) for row in described]) / SINGLE_ROWS


def compare(name: str, bowyer: Bowyer, rust: list[str], peers: list[str]) -> str:
    table, shape = CASES[name]
    work = dataclasses.replace(WORKLOADS[table], rounds=500, **shape)
    # The smaller file is trained on.
    large, small = work.files(bowyer.folder)
    training = read(small)
    x = read(large, like=training.x).x
    models = {
        peer: PEERS[peer](importlib.import_module(peer), work, training, bowyer.threads)
        for peer in dict.fromkeys(["xgboost", *peers])
    }
    x = np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x
    best, peer = min((seconds(functools.partial(models[peer], x)), peer) for peer in peers)
    reading = seconds(lambda: read(large))
    booster = models["xgboost"].__self__  # type: ignore[attr-defined]
    explained = xgboost.DMatrix(x[:SHAP_ROWS], enable_categorical=True)
    shap = seconds(lambda: booster.predict(explained, pred_contribs=True))
    row = xgboost_row_seconds(booster, x) if isinstance(x, np.ndarray) else None

    def in_rust(vector_path: str) -> Any:
        command = [*rust, str(bowyer.folder / "models/m.bowyer"), str(large), str(SHAP_ROWS)]
        settings = {"RAYON_NUM_THREADS": str(bowyer.threads), "BOWYER_VECTOR_PATH": vector_path}
        return json.loads(subprocess.check_output(command, env=os.environ | settings))

    def in_sql(value: str) -> float:
        return min(bowyer.run(f"SELECT {value} FROM {literal(large)}").seconds for _ in range(3))

    bowyer.train(small, work.options() | {"n_estimators": work.rounds})
    ours, avx2, sql = in_rust(""), in_rust("avx2"), in_sql("count(nullif(predict_margin('m') > 0, false))")
    cells = [
        f"{name} | {peer} | {best:.2f}",
        f"{ours['batches']:.2f}, {best / ours['batches']:.1f}x | {best / avx2['batches']:.1f}x",
        f"{sql:.2f}, {(best + reading) / sql:.1f}x",
        f"{ours['row'] * 1e6:.0f}" + (f", {row / ours['row']:.1f}x" if row else ""),
        f"{shap / ours['shap']:.1f}x",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    arguments.add_argument("--peers", nargs="+", default=["xgboost", "hessboost"], choices=list(PEERS))
    arguments.add_argument("--rust", type=Path, help="the built `predict` benchmark, in place of cargo")
    given = arguments.parse_args()
    rust = [str(given.rust)] if given.rust else "cargo bench -q -p bowyer-core --bench predict --".split()
    print("| Trees | Fastest peer | Its s | Rust s | AVX2 | SQL s | One row, µs | SHAP |")
    print("|---|---|---|---|---|---|---|---|")
    for name in given.cases:
        bowyer = Bowyer(given.binary, given.folder, given.threads)
        print(compare(name, bowyer, rust, given.peers), flush=True)


if __name__ == "__main__":
    main()
