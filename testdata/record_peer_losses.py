"""Records other trainers' test losses in peer_losses.json, which Bowyer's tests compare with its own.

Every fifth row of a file is a test row. Needs the packages in benches/requirements.txt.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost

HERE = Path(__file__).parent
ROUNDS = 100
SHARED = {"learning_rate": 0.1, "max_depth": 6, "max_bin": 255, "reg_lambda": 1, "min_child_weight": 1}
FLIGHT = ["month", "day", "sched_dep_time", "dep_delay", "carrier", "origin", "dest", "distance"]

# Name, file, label, features (all other columns if empty), objective, metric.
CASES: list[tuple[str, str, str, list[str], str, str]] = [
    ("flights", "flights.parquet", "arr_delay", FLIGHT, "reg:squarederror", "rmse"),
    ("adult", "adult_train.parquet", "income", [], "binary:logistic", "logloss"),
    ("diamonds", "diamonds.parquet", "price", [], "reg:squarederror", "rmse"),
    ("diamond cuts", "diamonds.parquet", "cut", [], "multi:softprob", "mlogloss"),
]


def record(name: str, file: str, label: str, features: list[str], objective: str, metric: str) -> dict[str, Any]:
    table = pd.read_parquet(HERE / file)
    features = features or [column for column in table.columns if column != label]
    is_test = (np.arange(len(table)) % 5 == 0)[table[label].notna()]
    table = table[table[label].notna()]
    table = table.astype({column: "category" for column in table.select_dtypes(exclude=["number", "datetimetz"])})
    options: dict[str, Any] = SHARED | {"objective": objective}
    y = table[label].cat.codes if table[label].dtype == "category" else table[label]
    if objective == "multi:softprob":
        options["num_class"] = int(y.max()) + 1
    train, test = (xgboost.DMatrix(table[features][rows], y[rows], enable_categorical=True) for rows in (~is_test, is_test))
    booster = xgboost.train(options | {"eval_metric": metric}, train, ROUNDS)
    return {
        "name": name,
        "file": file,
        "features": features,
        "options": options | {"label": label, "n_estimators": ROUNDS},
        "metric": metric,
        "losses": {f"xgboost {xgboost.__version__}": round(float(booster.eval(test).split(":")[-1]), 6)},
    }


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(record(*case)) for case in CASES)
    (HERE / "peer_losses.json").write_text(f"[\n{lines}\n]\n")
