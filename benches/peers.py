"""Trains one peer on one workload, from Parquet to model, and prints its time and test loss as JSON."""

import importlib
import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from workloads import WORKLOADS, Floats, Workload

Predictor = Callable[[Any], Floats]


def read(path: Path, like: Any = None) -> tuple[Any, Floats]:
    """Features in the form that the peers load fastest: a matrix, or a frame where there are strings."""
    strings = [field.name for field in pq.read_schema(path) if field.type == pa.string()]
    frame = pq.read_table(path, read_dictionary=strings).to_pandas()
    label = frame.pop("label").to_numpy()
    if isinstance(like, pd.DataFrame):
        for name in strings:
            frame[name] = frame[name].cat.set_categories(like[name].cat.categories)
    return (frame if strings else frame.to_numpy()), label


def xgboost_options(work: Workload, threads: int) -> dict[str, Any]:
    options: dict[str, Any] = {
        "objective": work.objective,
        "eta": 0.1,
        "max_bin": 255,
        "lambda": 1,
        "max_depth": work.max_depth,
        "tree_method": "hist",
        "nthread": threads,
    }
    if work.max_leaves:
        options |= {"max_leaves": work.max_leaves, "grow_policy": "lossguide"}
    if work.classes:
        options["num_class"] = work.classes
    return options


def xgboost(module: Any, work: Workload, x: Any, y: Floats, threads: int) -> Predictor:
    data = module.QuantileDMatrix(x, y, max_bin=255, enable_categorical=True, nthread=threads)
    return module.train(xgboost_options(work, threads), data, work.rounds).inplace_predict  # type: ignore[no-any-return]


def hessboost(module: Any, work: Workload, x: Any, y: Floats, threads: int) -> Predictor:
    data = module.DMatrix(x, label=y)
    return module.train(xgboost_options(work, threads), data, work.rounds).predict  # type: ignore[no-any-return]


def lightgbm(module: Any, work: Workload, x: Any, y: Floats, threads: int, quantized: bool = False) -> Predictor:
    objectives = {"binary:logistic": "binary", "multi:softprob": "multiclass", "reg:squarederror": "l2"}
    options = {
        "objective": objectives[work.objective],
        "num_class": max(work.classes, 1),
        "learning_rate": 0.1,
        "max_bin": 255,
        "lambda_l2": 1,
        "max_depth": work.max_depth or -1,
        "num_leaves": work.max_leaves or 2**work.max_depth,
        "min_data_in_leaf": 1,
        "min_sum_hessian_in_leaf": 1,
        "use_quantized_grad": quantized,
        "num_threads": threads,
        "verbose": -1,
    }
    return module.train(options, module.Dataset(x, y), work.rounds).predict  # type: ignore[no-any-return]


PEERS: dict[str, Callable[[Any, Workload, Any, Floats, int], Predictor]] = {
    "xgboost": xgboost,
    "lightgbm": lightgbm,
    "lightgbm-quantized": lambda *arguments: lightgbm(*arguments, quantized=True),
    "hessboost": hessboost,
}


def loss(work: Workload, label: Floats, predicted: Floats) -> float:
    """RMSE for a regression, otherwise log loss."""
    predicted = np.asarray(predicted, dtype=np.float64)
    if work.objective == "reg:squarederror":
        return float(np.sqrt(np.mean((label - predicted) ** 2)))
    if work.classes:
        return float(-np.mean(np.log(predicted[np.arange(len(label)), label.astype(int)])))
    return float(-np.mean(np.log(np.where(label == 1, predicted, 1 - predicted))))


def main(peer: str, workload: str, folder: str, threads: str) -> None:
    work = WORKLOADS[workload]
    train, test = work.files(Path(folder))
    module = importlib.import_module(peer.split("-")[0])
    pa.set_cpu_count(int(threads))
    start = time.perf_counter()
    x, y = read(train)
    predict = PEERS[peer](module, work, x, y, int(threads))
    seconds = time.perf_counter() - start
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    test_x, test_y = read(test, like=x)
    print(json.dumps({"seconds": seconds, "loss": loss(work, test_y, predict(test_x)), "peak_mb": peak_mb}))


if __name__ == "__main__":
    main(*sys.argv[1:])
