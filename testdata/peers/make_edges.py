"""Makes the models in edges/, each with a Parquet file of rows and what its maker predicts for them.

    python testdata/peers/make_edges.py xgboost   the installed version's cases: 1.2, 1.5, 3.0, 3.2 or 3.4
    python testdata/peers/make_edges.py lightgbm

The rows are synthetic. Needs pandas, pyarrow and scikit-learn; XGBoost 1 needs pandas 1.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

HERE = Path(__file__).parent / "edges"
ROWS, RECORDED = 400, 40
RANDOM = np.random.default_rng(0)
X, Z = RANDOM.normal(size=(2, ROWS)).round(2)
CODES, SHOPS = RANDOM.integers(0, 3, (2, ROWS))
SIGNAL = X + Z / 2
PLAIN = pd.DataFrame({"x": X, "z": Z})
WITH_SENTINEL = PLAIN.assign(x=np.where(CODES == 0, -999, X))


def record(file: str, model: Any, rows: pd.DataFrame, expected: Any) -> None:
    model.save_model(str(HERE / file))
    plain = pd.DataFrame({name: np.asarray(rows[name]) for name in rows})
    plain.assign(expected=expected).head(RECORDED).to_parquet((HERE / file).with_suffix(".parquet"))


def named(names: Any, ordered: bool = False) -> Any:
    return pd.Categorical.from_codes(CODES, names, ordered)


def record_xgboost() -> None:
    import xgboost

    def train(file: str, rows: pd.DataFrame, label: Any, rounds: int = 3, **parameters: Any) -> None:
        arguments: dict[str, Any] = {"missing": parameters.pop("missing", np.nan)}
        if "margin" in rows:
            arguments["base_margin"] = rows.margin
        if "town" in rows:
            arguments["enable_categorical"] = True
        data = xgboost.DMatrix(rows.drop(columns="margin", errors="ignore"), label, **arguments)
        booster = xgboost.train({"max_depth": 2, **parameters}, data, rounds)
        record(file, booster, rows, booster.predict(data))

    version = ".".join(xgboost.__version__.split(".")[:2])
    if version == "1.2":
        train("xgb_1_2_far.json", PLAIN, 1.7e9 + 1000 * SIGNAL, 20, base_score=1.7e9, eta=0.03, max_depth=1)
    elif version == "1.5":
        train("xgb_1_5_forest.json", PLAIN, SIGNAL, 1, num_parallel_tree=5, subsample=0.6)
        labels = np.array(["high", "low", "none"])[np.where(CODES == 0, 0, 1 + (X > 0))]
        estimator = xgboost.XGBClassifier(n_estimators=1, max_depth=2, missing=-999, eval_metric="merror")
        estimator.fit(WITH_SENTINEL, np.where(X > 1, "high", labels))
        record("xgb_1_5_estimator.json", estimator, WITH_SENTINEL, estimator.predict(WITH_SENTINEL))
    elif version == "3.0":
        train("xgb_3_0_codes.json", PLAIN.assign(town=named(["Oslo", "Bern", "Rome"])), SIGNAL + 3 * CODES)
    elif version == "3.2":
        train("xgb_3_2_garbled.json", PLAIN.assign(town=named(["Köln", "Paris", "Rome"])), SIGNAL + 3 * CODES)
    elif version == "3.4":
        unsigned = named(np.array([1, 40000, 50000], np.uint16))
        train("xgb_unsigned.ubj", PLAIN.assign(town=unsigned), SIGNAL + 3 * CODES)
        train("xgb_missing.json", WITH_SENTINEL, np.where(CODES == 0, 3, SIGNAL), missing=-999)
        train("xgb_margin.json", PLAIN.assign(margin=CODES / 2), np.exp(SIGNAL), objective="count:poisson")
        train(
            "xgb_rare.json",
            PLAIN,
            SIGNAL > 0,
            objective="binary:logistic",
            base_score=1e-8,
            min_child_weight=0,
        )
    else:
        sys.exit(f"XGBoost {version} has no cases")


def record_lightgbm() -> None:
    import lightgbm

    def train(file: str, rows: pd.DataFrame, label: Any, shown: Any = None, **parameters: Any) -> None:
        data = lightgbm.Dataset(rows, label, categorical_feature=parameters.pop("categorical", "auto"))
        usual = {"num_iterations": 3, "num_leaves": 4, "min_data_per_group": 5, "verbose": -1}
        model = lightgbm.train({**usual, **parameters}, data)
        shown = rows if shown is None else shown
        record(file, model, shown, model.predict(shown))

    both = pd.DataFrame({"size": named([10, 20, 30]), "shop": SHOPS})
    train("lgb_both_kinds.txt", both, CODES % 2 + SHOPS % 2, categorical=["shop"])
    train("lgb_far.txt", PLAIN, 1.7e9 + 1000 * SIGNAL, num_iterations=10)
    train("lgb_far_gamma.txt", PLAIN, 1.7e9 + 1000 * SIGNAL, objective="gamma")
    gappy = PLAIN.assign(x=np.where(CODES == 0, np.nan, X))
    extremes = gappy.assign(x=np.resize([np.inf, -np.inf, np.nan, 1, np.finfo(np.float32).max], ROWS))
    train("lgb_infinite.txt", gappy, 5 * (CODES == 0) + Z, extremes)
    near_zero = PLAIN.assign(x=np.resize([-float(np.float32(1e-35)), -2e-35, 0], ROWS))
    train("lgb_near_zero.txt", PLAIN, X > -0.001, near_zero)
    floats = PLAIN.assign(single=named(np.array([0.1, 0.7, 2.3], np.float32)))
    train("lgb_singles.txt", floats, 3 * (CODES == 1) + Z)
    train("lgb_doubles.txt", PLAIN.assign(double=named([1 / 11, 10 / 11, 100 / 11])), 3 * (CODES == 1) + Z)
    grades = pd.Series(named(["low", "mid", "high"], ordered=True)).mask(SHOPS == 0)
    unseen = PLAIN.assign(grade=grades.cat.add_categories("new").fillna("new"))
    train("lgb_ordered.txt", PLAIN.assign(grade=grades), np.where(SHOPS == 0, 2, CODES), unseen)
    train("lgb_ids.txt", PLAIN.assign(id=2**25 + CODES), CODES == 1)


if __name__ == "__main__":
    HERE.mkdir(exist_ok=True)
    {"xgboost": record_xgboost, "lightgbm": record_lightgbm}[sys.argv[1]]()
