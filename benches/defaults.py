"""Compares test losses with nothing tuned, on real tables, and prints a Markdown table.

Every fifth row is a test row. Everything runs on one thread, and times are CPU seconds. The peers' results
are kept in the folder, since CatBoost takes many minutes. Tables from the UCI repository are used if --uci
names a folder that has them as Parquet files.
"""

import json
import resource
import time
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd
import sklearn.datasets
import xgboost
from command import Bowyer, parser
from peers import Rows, loss
from workloads import BINARY, SOFTMAX, Workload

TESTDATA = Path(__file__).parent.parent / "testdata"
SQUARED = "reg:squarederror"
AFTER_TAKEOFF = ["dep_time", "dep_delay", "arr_time", "air_time", "time_hour"]

# Name: file, label, objective, columns to leave out, most rows.
TABLES: dict[str, tuple[str, str, str, list[str], int]] = {
    "adult": ("adult_train", "income", BINARY, [], 100_000),
    "diamond prices": ("diamonds", "price", SQUARED, [], 100_000),
    "diamond cuts": ("diamonds", "cut", SOFTMAX, [], 20_000),
    "flights": ("flights", "arr_delay", SQUARED, AFTER_TAKEOFF, 100_000),
    "penguins": ("penguins", "body_mass_g", SQUARED, [], 100_000),
    "bank": ("bank_marketing", "y", BINARY, ["duration"], 100_000),
    "bikes": ("bike_sharing", "cnt", SQUARED, ["casual", "registered", "instant", "dteday"], 100_000),
    "covertype": ("covertype_100k", "label", SOFTMAX, [], 50_000),
    "higgs": ("higgs_lgbm_train", "label", BINARY, [], 100_000),
    "letter": ("letter", "lettr", SOFTMAX, [], 100_000),
    # With its strings and its many classes, CatBoost takes too long.
    "kddcup": ("kddcup99_10pct", "label", SOFTMAX, ["protocol_type", "service", "flag"], 20_000),
    # These come with scikit-learn.
    "breast cancer": ("breast_cancer", "target", BINARY, [], 100_000),
    "diabetes": ("diabetes", "target", SQUARED, [], 100_000),
    "digits": ("digits", "target", SOFTMAX, [], 100_000),
}


def prepare(name: str, source: Path, folder: Path) -> tuple[Path, Path]:
    _, label, objective, unused, most = TABLES[name]
    table = pd.read_parquet(source).drop(columns=unused).dropna(subset=label)
    table = table.sample(min(most, len(table)), random_state=0).rename(columns={label: "label"})
    is_test = np.arange(len(table)) % 5 == 0
    if objective != SQUARED:
        table["label"] = pd.Categorical(table["label"], sorted(table["label"][~is_test].unique())).codes
    files = folder / f"untuned {name}.train.parquet", folder / f"untuned {name}.test.parquet"
    for file, rows in zip(files, (~is_test, is_test), strict=True):
        table[rows & ((table["label"] >= 0) | (objective == SQUARED))].to_parquet(file, index=False)
    return files


def run_peers(objective: str, files: tuple[Path, Path]) -> dict[str, list[float]]:
    """Each peer's test loss and seconds."""
    train, test = (pd.read_parquet(file) for file in files)
    y, held = train.pop("label"), Rows(None, test.pop("label").to_numpy())
    strings = list(train.select_dtypes(exclude="number"))
    kind = "Regressor" if objective == SQUARED else "Classifier"
    types = {name: pd.CategoricalDtype(train[name].dropna().unique()) for name in strings}
    cat_options = {"cat_features": strings, "verbose": 0, "allow_writing_files": False}
    peers: dict[str, Any] = {
        "XGBoost": getattr(xgboost, f"XGB{kind}")(n_jobs=1, enable_categorical=True),
        "LightGBM": getattr(lightgbm, f"LGBM{kind}")(n_jobs=1, verbose=-1),
        "CatBoost": getattr(catboost, f"CatBoost{kind}")(thread_count=1, **cat_options),
    }
    work = Workload("", 0, lambda *_: {}, objective, 0, classes=y.nunique() * (objective == SOFTMAX))
    results = {}
    for peer, model in peers.items():
        blanks = dict.fromkeys(strings, "")
        x, test_x = (
            rows.fillna(blanks) if peer == "CatBoost" else rows.astype(types) for rows in (train, test)
        )
        start = time.process_time()
        model.fit(x, y)
        seconds = time.process_time() - start
        found = model.predict(test_x) if objective == SQUARED else model.predict_proba(test_x)
        results[peer] = [loss(work, held, found[:, 1] if objective == BINARY else found), seconds]
    return results


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--uci", type=Path, default=TESTDATA)
    given = arguments.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    bowyer, ratios, times = Bowyer(given.binary, given.folder, 1), [], []
    print("| Table | XGBoost | LightGBM | CatBoost | Bowyer | To the best | CatBoost s | Bowyer s |")
    print("|---|---|---|---|---|---|---|---|")
    for name, (file, _, objective, *_) in TABLES.items():
        sources = [folder / f"{file}.parquet" for folder in (TESTDATA, given.uci)]
        if load := getattr(sklearn.datasets, f"load_{file}", None):
            sources = [given.folder / f"{file}.parquet"]
            load(as_frame=True).frame.to_parquet(sources[0], index=False)
        if not (source := next(filter(Path.exists, sources), None)):
            continue
        files, kept = prepare(name, source, given.folder), given.folder / f"untuned {name}.json"
        if not kept.exists():
            kept.write_text(json.dumps(run_peers(objective, files)))
        peers, start = json.loads(kept.read_text()), children_seconds()
        bowyer.train(files[0], {"objective": objective})
        times.append((peers["CatBoost"][1], children_seconds() - start))
        losses = [*(result[0] for result in peers.values()), bowyer.loss(files[1])]
        ratios.append(losses[-1] / min(losses[:-1]))
        cells = [
            name,
            *(f"{x:.4g}" for x in losses),
            f"{ratios[-1] - 1:+.1%}",
            *(f"{x:.1f}" for x in times[-1]),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    mean, (theirs, ours) = np.exp(np.mean(np.log(ratios))), np.sum(times, axis=0)
    print(f"| Geometric mean; total | | | | | {mean - 1:+.1%} | {theirs:.0f} | {ours:.0f} |")


if __name__ == "__main__":
    main()
