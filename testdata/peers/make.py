"""Makes the XGBoost and LightGBM models in this folder, and records what their makers predict.

    python testdata/peers/make.py                 writes rows.parquet, the models and expected.json
    python testdata/peers/make.py --check BOWYER  checks that command's exports in XGBoost itself

The rows are synthetic. Needs xgboost 3.1 or later, lightgbm, pandas and pyarrow.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
import xgboost

HERE = Path(__file__).parent
NUMBERS = ["tenths", "gappy", "zeros", "code"]
NAMED = [*NUMBERS, "town", "size"]
RECORDED = 60

# File, label, parameters. "plain" models see the numbers without names, and "sparse" ones without zeros.
XGBOOST: list[tuple[str, str, dict[str, Any]]] = [
    ("xgb_binary.json", "flag", {"objective": "binary:logistic", "max_depth": 5}),
    ("xgb_classes.ubj", "kind", {"objective": "multi:softprob", "num_class": 3}),
    ("xgb_dart.ubj", "amount", {"booster": "dart", "rate_drop": 0.5, "one_drop": 1}),
    ("xgb_forest.ubj", "amount", {"num_parallel_tree": 2, "subsample": 0.7}),
    ("xgb_stopped.ubj", "amount", {"eta": 1.9}),
    ("xgb_plain.json", "amount", {"tree_method": "exact", "gamma": 20}),
    ("xgb_sparse.json", "flag", {"objective": "binary:logistic"}),
    ("xgb_poisson.json", "amount", {"objective": "count:poisson", "max_depth": 1}),
    ("xgb_tweedie.json", "amount", {"objective": "reg:tweedie", "max_depth": 1}),
    ("xgb_logistic.json", "flag", {"objective": "reg:logistic", "max_depth": 1}),
    (
        "xgb_quantile.json",
        "amount",
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8, "max_depth": 1},
    ),
    ("xgb_rank.json", "kind", {"objective": "rank:ndcg", "max_depth": 1}),
]
LIGHTGBM: list[tuple[str, str, dict[str, Any]]] = [
    ("lgb_binary.txt", "flag", {"objective": "binary", "sigmoid": 1.5}),
    ("lgb_classes.txt", "kind", {"objective": "multiclass", "num_class": 3}),
    ("lgb_forest.txt", "amount", {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7}),
    ("lgb_dart.txt", "amount", {"boosting": "dart", "objective": "gamma", "skip_drop": 0}),
    ("lgb_plain.txt", "amount", {"zero_as_missing": True, "num_leaves": 20}),
    ("lgb_sparse.txt", "amount", {}),
]
# Label and options of the models that Bowyer trains and exports.
EXPORTS = [
    ("flag", "objective = 'binary:logistic', categorical = ['size']"),
    ("kind", "objective = 'multi:softprob', max_categories = 3"),
    ("flag", "objective = 'reg:logistic'"),
    ("amount", "booster = 'dart', rate_drop = 0.3"),
    ("amount", "objective = 'reg:quantileerror', quantile_alpha = 0.8"),
    *[("amount", f"objective = 'reg:{name}'") for name in ["gamma", "tweedie", "absoluteerror"]],
    *[("amount", f"objective = 'reg:{name}'") for name in ["pseudohubererror", "squaredlogerror"]],
    ("amount", "objective = 'count:poisson'"),
]


def make_rows(count: int = 600) -> pd.DataFrame:
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "tenths": random.normal(size=count).round(1),
            "gappy": np.where(random.random(count) < 0.2, np.nan, random.normal(size=count)),
            "zeros": np.where(random.random(count) < 0.4, 0, random.normal(size=count)),
            "code": random.integers(0, 7, count).astype(float),
            "town": pd.Categorical(random.choice(np.array(["café", "東京", "", "Oslo", None]), count)),
            "size": pd.Categorical(random.choice([10, 20, 35], count)),
        }
    )
    signal = rows.tenths * rows.gappy.fillna(1) + rows.zeros.replace(0, 2) + rows.code % 3
    signal += rows.town.cat.codes % 2 * 2 + rows["size"].cat.codes % 2 + random.normal(size=count)
    return rows.assign(amount=np.exp(signal / 3), flag=(signal > 3) * 1, kind=np.digitize(signal, [2, 4]))


def features(file: str, rows: pd.DataFrame) -> Any:
    if "sparse" in file:
        return scipy.sparse.csr_matrix(rows[NUMBERS].to_numpy())
    return rows[NUMBERS].to_numpy() if "plain" in file else rows[NAMED]


def by_column(values: Any) -> list[float]:
    """Class by class, then feature by feature, then row by row."""
    return [float(f"{value:.8g}") for value in np.moveaxis(np.asarray(values), 0, -1).ravel()]


def record() -> None:
    rows = make_rows()
    # Also missing values where training had none.
    shown = rows.head(RECORDED).assign(tenths=rows.tenths.mask(rows.index % 9 == 0))
    shown.to_parquet(HERE / "rows.parquet")
    expected: dict[str, dict[str, list[float]]] = {}
    for file, label, parameters in XGBOOST:
        data = xgboost.DMatrix(features(file, rows), rows[label], enable_categorical=True)
        test = xgboost.DMatrix(features(file, shown), shown[label], enable_categorical=True)
        stopping: dict[str, Any] = {
            "evals": [(test, "test")],
            "early_stopping_rounds": 1,
            "verbose_eval": False,
        }
        stops = "stopped" in file
        booster = xgboost.train(
            {"max_depth": 3, **parameters}, data, 9 if stops else 3, **stopping if stops else {}
        )
        booster.save_model(HERE / file)
        kept = (0, booster.best_iteration + 1 if stops else 0)
        expected[file] = {"predictions": by_column(booster.predict(test, iteration_range=kept))}
        if file in ("xgb_binary.json", "xgb_classes.ubj"):
            shap = booster.predict(test, pred_contribs=True)
            expected[file]["contributions"] = by_column(np.roll(shap, 1, axis=-1))
    for file, label, parameters in LIGHTGBM:
        dataset = lightgbm.Dataset(features(file, rows), rows[label], categorical_feature="auto")
        if "sparse" in file:
            dataset.set_categorical_feature([NUMBERS.index("code")])
        model = lightgbm.train(
            {"num_leaves": 8, "min_data_per_group": 5, "verbose": -1, **parameters}, dataset, 3
        )
        model.save_model(HERE / file)
        expected[file] = {"predictions": by_column(model.predict(features(file, shown)))}
        if file == "lgb_classes.txt":
            shap = np.asarray(model.predict(shown[NAMED], pred_contrib=True)).reshape(RECORDED, 3, -1)
            expected[file]["contributions"] = by_column(np.roll(shap, 1, axis=-1))
    (HERE / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def check(bowyer: str, folder: Path) -> None:
    rows = make_rows(2000)
    rows.to_parquet(folder / "rows.parquet")
    for label, options in EXPORTS:
        function = "predict_proba" if "binary" in options or "multi" in options else "predict"
        script = f"""CREATE OR REPLACE MODEL m OPTIONS (label = '{label}', n_estimators = 20, {options}) AS
            SELECT {", ".join(NAMED)}, {label} FROM 'rows.parquet' WHERE code <> 3;
            EXPORT MODEL m TO 'm.json'; EXPORT MODEL m TO 'm.ubj';
            COPY (SELECT {function}('m') AS p FROM 'rows.parquet') TO 'p.parquet'"""
        subprocess.run([bowyer, "--quiet", "-c", script], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        ours = pd.DataFrame(pd.read_parquet(folder / "p.parquet").p.tolist()).to_numpy().squeeze()
        for file in ["m.json", "m.ubj"]:
            booster = xgboost.Booster(model_file=folder / file)
            known = dict(booster.get_categories(export_to_arrow=True).to_arrow())["town"].to_pylist()
            town = rows.town.astype(object).where(rows.town.isin(known) | rows.town.isna(), "(other)")
            table = rows[NAMED].assign(town=pd.Categorical(town))
            table = table if "categorical" in options else table.astype({"size": float})
            theirs = booster.predict(xgboost.DMatrix(table, enable_categorical=True))
            np.testing.assert_allclose(theirs, ours, rtol=1e-5, atol=1e-5, err_msg=f"{options}: {file}")
        print("same in XGBoost:", options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", metavar="BOWYER", type=Path)
    if command := parser.parse_args().check:
        with tempfile.TemporaryDirectory() as temporary:
            check(str(command.resolve()), Path(temporary))
    else:
        record()
