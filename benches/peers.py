"""Trains one peer on one workload, from Parquet to model, and prints its time and test loss as JSON."""

import importlib
import json
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
import scipy.special
from workloads import WORKLOADS, Floats, Workload

Predictor = Callable[[Any], Floats]


@dataclass
class Rows:
    x: Any
    y: Floats
    # The sizes of the groups, whose rows stand together.
    groups: Any = None


def read(path: Path, like: Any = None) -> Rows:
    """Features in the form that the peers load fastest: a matrix, or a frame where there are strings."""
    schema = pq.read_schema(path)
    strings = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    table = pq.read_table(path, read_dictionary=strings)
    if pa.types.is_map(schema[0].type):
        maps = table[0].combine_chunks()
        parts = (maps.items.to_numpy(), maps.keys.to_numpy(), maps.offsets.to_numpy())
        matrix = scipy.sparse.csr_matrix(parts)
        if like is not None:
            matrix.resize(len(table), like.shape[1])
        return Rows(matrix, table["label"].to_numpy())
    frame = table.to_pandas()
    label = frame.pop("label").to_numpy()
    groups = np.unique(frame.pop("qid"), return_counts=True)[1] if "qid" in frame else None
    if isinstance(like, pd.DataFrame):
        for name in strings:
            frame[name] = frame[name].cat.set_categories(like[name].cat.categories)
    return Rows(frame if strings else frame.to_numpy(), label, groups)


def directions(work: Workload, rows: Rows) -> tuple[int, ...]:
    return tuple(work.extra["monotone_constraints"].get(f"x{i}", 0) for i in range(rows.x.shape[1]))


def interacting(work: Workload) -> list[list[int]]:
    return [[int(name[1:]) for name in names] for names in work.extra["interaction_constraints"]]


def xgboost_options(work: Workload, rows: Rows, threads: int) -> dict[str, Any]:
    options = work.options() | {"tree_method": "hist", "nthread": threads}
    if work.classes:
        options["num_class"] = work.classes
    if "monotone_constraints" in options:
        options["monotone_constraints"] = directions(work, rows)
    if "interaction_constraints" in options:
        options["interaction_constraints"] = json.dumps(interacting(work))
    return options


def xgboost(module: Any, work: Workload, rows: Rows, threads: int) -> Predictor:
    data = module.QuantileDMatrix(
        rows.x, rows.y, group=rows.groups, max_bin=255, enable_categorical=True, nthread=threads
    )
    return module.train(xgboost_options(work, rows, threads), data, work.rounds).inplace_predict


def hessboost(module: Any, work: Workload, rows: Rows, threads: int) -> Predictor:
    data = module.DMatrix(rows.x, label=rows.y, **({} if rows.groups is None else {"group": rows.groups}))
    return module.train(xgboost_options(work, rows, threads), data, work.rounds).predict


LIGHTGBM_OBJECTIVES = {
    "binary:logistic": "binary",
    "multi:softprob": "multiclass",
    "reg:squarederror": "l2",
    "reg:absoluteerror": "l1",
    "reg:quantileerror": "quantile",
    "reg:pseudohubererror": "huber",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
    "reg:logistic": "cross_entropy",
    "rank:ndcg": "lambdarank",
}


def lightgbm(module: Any, work: Workload, rows: Rows, threads: int, quantized: bool = False) -> Predictor:
    options = {
        "objective": LIGHTGBM_OBJECTIVES[work.objective],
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
    rounds, extra = work.rounds, work.extra
    if "rate_drop" in extra:
        options |= {"boosting": "dart", "drop_rate": extra["rate_drop"], "skip_drop": 0}
        options |= {"xgboost_dart_mode": True}
    if "num_parallel_tree" in extra:
        options |= {"boosting": "rf", "bagging_fraction": extra["subsample"], "bagging_freq": 1}
        rounds = extra["num_parallel_tree"]
    if "monotone_constraints" in extra:
        options["monotone_constraints"] = directions(work, rows)
    if "interaction_constraints" in extra:
        options["interaction_constraints"] = interacting(work)
    if "scale_pos_weight" in extra:
        options["scale_pos_weight"] = extra["scale_pos_weight"]
    if "quantile_alpha" in extra:
        options["alpha"] = extra["quantile_alpha"]
    return module.train(options, module.Dataset(rows.x, rows.y, group=rows.groups), rounds).predict


PEERS: dict[str, Callable[[Any, Workload, Rows, int], Predictor]] = {
    "lightgbm-quantized": lambda module, work, rows, threads: lightgbm(module, work, rows, threads, True),
    "hessboost": hessboost,
    "xgboost": xgboost,
    "lightgbm": lightgbm,
}


def ndcg(labels: Floats, scores: Floats) -> float:
    """At 10, with tied scores sharing their gain. A query with nothing relevant counts 1."""
    discounts = np.where(np.arange(len(labels)) < 10, 1 / np.log2(np.arange(len(labels)) + 2), 0)
    gains = 2.0**labels - 1
    _, tie, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    found = np.repeat(np.bincount(tie, gains) / sizes, sizes) @ discounts
    return float(found / (np.sort(gains)[::-1] @ discounts)) if gains.any() else 1.0


def loss(work: Workload, rows: Rows, predicted: Floats) -> float:
    """The objective's own metric. For a ranker that is NDCG@10, of which more is better."""
    p, y = np.asarray(predicted, dtype=np.float64), rows.y.astype(np.float64)
    if work.classes:
        return float(-np.mean(np.log(np.maximum(p[np.arange(len(y)), y.astype(int)], 1e-15))))
    if rows.groups is not None:
        ends = np.cumsum(rows.groups)[:-1]
        return float(
            np.mean([ndcg(*query) for query in zip(np.split(y, ends), np.split(p, ends), strict=True)])
        )
    p, share = p.ravel(), work.extra.get("quantile_alpha", 0.5)
    losses: dict[str, Callable[[], Any]] = {
        "binary:logistic": lambda: -np.mean(np.log(np.maximum(np.where(y == 1, p, 1 - p), 1e-15))),
        "reg:squarederror": lambda: np.sqrt(np.mean((y - p) ** 2)),
        "reg:logistic": lambda: np.sqrt(np.mean((y - p) ** 2)),
        "reg:squaredlogerror": lambda: np.sqrt(np.mean((np.log1p(y) - np.log1p(p.clip(-0.999999))) ** 2)),
        "reg:absoluteerror": lambda: np.mean(np.abs(y - p)),
        "reg:quantileerror": lambda: np.mean((y - p) * (share - (p > y))),
        "reg:pseudohubererror": lambda: np.mean(np.sqrt(1 + (y - p) ** 2) - 1),
        "count:poisson": lambda: np.mean(p - y * np.log(p) + scipy.special.gammaln(y + 1)),
        "reg:gamma": lambda: 2 * np.mean(np.log(p / y) + y / p - 1),
        "reg:tweedie": lambda: np.mean(2 * y / np.sqrt(p) + 2 * np.sqrt(p)),
    }
    return float(losses[work.objective]())


def measure(peer: str, work: Workload, folder: Path, threads: int, limit: float) -> dict[str, float]:
    """The process is ended if training takes more than `limit` seconds, unless that is 0."""
    train, test = work.files(folder)
    module = importlib.import_module(peer.split("-")[0])
    pa.set_cpu_count(threads)
    signal.setitimer(signal.ITIMER_REAL, limit)
    start = time.perf_counter()
    rows = read(train)
    predict = PEERS[peer](module, work, rows, threads)
    seconds = time.perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)
    # Unlike `getrusage`, this leaves out the size of the parent process.
    peak_mb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    held = read(test, like=rows.x)
    return {"seconds": seconds, "loss": loss(work, held, predict(held.x)), "peak_mb": peak_mb}


if __name__ == "__main__":
    name, workload, where, cores, most_seconds = sys.argv[1:]
    print(json.dumps(measure(name, WORKLOADS[workload], Path(where), int(cores), float(most_seconds))))
