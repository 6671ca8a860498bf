"""Records other trainers' test losses in peer_losses.json, which Bowyer's tests compare with its own.

Every fifth row of a file is a test row; for a ranker, the rows of every fifth day. Needs the packages in
benches/requirements.txt.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "benches"))

from peers import LIGHTGBM_OBJECTIVES, PEERS, Rows, loss  # noqa: E402
from workloads import Workload  # noqa: E402

FLIGHT = ["month", "day", "sched_dep_time", "dep_delay", "carrier", "origin", "dest", "distance"]
SCHEDULE = ["sched_dep_time", "sched_arr_time", "carrier", "origin", "dest", "distance"]

# File, label, features (all other columns if empty), objective, metric.
CASES: list[tuple[str, str, list[str], str, str]] = [
    ("flights", "arr_delay", FLIGHT, "reg:squarederror", "rmse"),
    ("flights", "arr_delay", SCHEDULE, "rank:ndcg", "ndcg@10"),
    ("adult_train", "income", [], "binary:logistic", "logloss"),
    ("adult_train", "capital_loss", [], "reg:tweedie", "tweedie-nloglik@1.5"),
    ("adult_train", "hours_per_week", [], "count:poisson", "poisson-nloglik"),
    ("adult_train", "age", [], "reg:pseudohubererror", "mphe"),
    ("diamonds", "price", [], "reg:squarederror", "rmse"),
    ("diamonds", "price", [], "reg:absoluteerror", "mae"),
    ("diamonds", "price", [], "reg:quantileerror", "quantile"),
    ("diamonds", "price", [], "reg:gamma", "gamma-deviance"),
    ("diamonds", "carat", [], "reg:squaredlogerror", "rmsle"),
    ("diamonds", "table", [], "reg:logistic", "rmse"),
    ("diamonds", "cut", [], "multi:softprob", "mlogloss"),
]


def parts(table: pd.DataFrame, label: str, features: list[str], objective: str) -> list[Rows]:
    """The training and the test rows."""
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", "datetimetz"]), "category"))
    y = table[label].cat.codes if table[label].dtype == "category" else table[label]
    is_test, days = np.arange(len(table)) % 5 == 0, None
    if objective == "reg:logistic":
        y = y / 100
    elif objective == "rank:ndcg":
        # A day's flights, graded by punctuality.
        days = 31 * table["month"].astype(int) + table["day"]
        y, is_test = sum(y < bound for bound in (60, 15, 0, -15)), (days % 5 == 0).to_numpy()

    def part(wanted: Any) -> Rows:
        rows = np.flatnonzero(wanted & table[label].notna())
        if days is None:
            return Rows(table[features].iloc[rows], y.to_numpy()[rows])
        rows = rows[np.argsort(days.to_numpy()[rows], kind="stable")]
        return Rows(
            table[features].iloc[rows], y.to_numpy()[rows], np.unique(days[rows], return_counts=True)[1]
        )

    return [part(~is_test), part(is_test)]


def record(file: str, label: str, features: list[str], objective: str, metric: str) -> dict[str, Any]:
    table = pd.read_parquet(HERE / f"{file}.parquet")
    features = features or [column for column in table.columns if column != label]
    train, test = parts(table, label, features, objective)
    extra = {"min_child_weight": 1} | ({"quantile_alpha": 0.9} if metric == "quantile" else {})
    classes = int(train.y.max()) + 1 if metric == "mlogloss" else 0
    work = Workload(file, 0, lambda *_: {}, objective, 100, classes=classes, extra=extra)
    losses = {}
    for peer in ["xgboost", "lightgbm"][: 1 + (objective in LIGHTGBM_OBJECTIVES)]:
        module = importlib.import_module(peer)
        predicted = PEERS[peer](module, work, train, 1)(test.x)
        losses[f"{peer} {module.__version__}"] = round(loss(work, test, predicted), 6)
    options = work.options() | {"label": label, "n_estimators": work.rounds}
    return {
        "file": f"{file}.parquet",
        "features": features,
        "options": options,
        "metric": metric,
        "losses": losses,
    }


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(record(*case)) for case in CASES)
    (HERE / "peer_losses.json").write_text(f"[\n{lines}\n]\n")
