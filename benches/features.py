"""Times the features other than plain training beside the peers, and prints a Markdown table.

The peers run in this process, which is warm. So Bowyer gets two times: that of the whole command, and
that of one more run of its statement within a command, which the ratio is for.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hessboost
import lightgbm
import numpy as np
import xgboost
from command import Bowyer, literal, parser
from peers import Rows, read, xgboost_options
from prediction import seconds
from sklearn.datasets import dump_svmlight_file
from workloads import WORKLOADS, Floats

WORK = dataclasses.replace(WORKLOADS["monotone"], extra={})
OPTIONS = WORK.options() | {"n_estimators": WORK.rounds}
LIGHTGBM = {"objective": "binary", "max_depth": 6, "num_leaves": 64, "lambda_l2": 1, "verbose": -1}
# Bowyer's statement, and each peer's work.
Case = tuple[str, dict[str, Callable[[], object]]]


def boost(module: Any, rows: Rows, threads: int, margin: Any = None, **further: Any) -> Any:
    data = module.DMatrix(rows.x, rows.y, base_margin=margin)
    options = xgboost_options(WORK, rows, threads)
    if "obj" in further:
        del options["objective"]
    return module.train(options, data, WORK.rounds, **further)


def both(work: Callable[[Any], object]) -> dict[str, Callable[[], object]]:
    """For the two peers that share an interface."""
    return {module.__name__: functools.partial(work, module) for module in (xgboost, hessboost)}


def training_cases(bowyer: Bowyer, train: Path) -> dict[str, Case]:
    def from_margin(module: Any) -> object:
        rows = read(train)
        return boost(module, Rows(rows.x[:, 1:], rows.y), bowyer.threads, rows.x[:, 0])

    models = {module: boost(module, read(train), bowyer.threads) for module in (xgboost, hessboost)}
    bowyer.train(train, OPTIONS)
    bowyer.run("CREATE OR REPLACE MODEL first FROM MODEL m")
    leaves = "count(nullif(array_element(predict_leaf('first'), 1), 0))"
    text, keyed = bowyer.folder / "sparse.libsvm", read(WORKLOADS["sparse"].files(bowyer.folder)[0])
    if not text.exists():
        keyed.x.indices = keyed.x.indices.astype(np.int32)
        dump_svmlight_file(keyed.x, keyed.y, str(text))

    def from_text() -> object:
        data = xgboost.DMatrix(f"{text}?format=libsvm", nthread=bowyer.threads)
        return xgboost.train(xgboost_options(WORK, keyed, bowyer.threads), data, 10)

    return {
        "`base_margin`": (bowyer.create(train, OPTIONS | {"base_margin": "x0"}), both(from_margin)),
        "`init_model`": (
            bowyer.create(train, OPTIONS | {"init_model": "first"}),
            both(lambda module: boost(module, read(train), bowyer.threads, xgb_model=models[module])),
        ),
        "`predict_leaf`": (
            f"SELECT {leaves} FROM {literal(train)}",
            both(lambda module: models[module].predict(module.DMatrix(read(train).x), pred_leaf=True)),
        ),
        "LIBSVM, 10 rounds": (
            bowyer.create(text, OPTIONS | {"n_estimators": 10}),
            {"xgboost": from_text},
        ),
    }


def file_cases(bowyer: Bowyer, train: Path) -> dict[str, Case]:
    """Each side reads a model of 500 trees of depth 8 in one format, and writes it in another."""
    rows, folder = read(train), bowyer.folder
    deep = LIGHTGBM | {"max_depth": 8, "num_leaves": 256}
    if not (folder / "model.txt").exists():
        lightgbm.train(deep, lightgbm.Dataset(rows.x, rows.y), 500).save_model(folder / "model.txt")
    bowyer.train(train, OPTIONS | {"max_depth": 8, "n_estimators": 500})
    bowyer.run("CREATE OR REPLACE MODEL deep FROM MODEL m")
    cases: dict[str, Case] = {}

    def convert(source: str, target: str) -> dict[str, Callable[[], object]]:
        return {"xgboost": lambda: xgboost.Booster(model_file=folder / source).save_model(folder / target)}

    for name in ("model.json", "model.ubj"):
        export = f"EXPORT MODEL deep TO {literal(folder / name)}"
        bowyer.run(export)
        cases[f"Export to `{name}`"] = (export, convert("model.ubj", f"copy-{name}"))
        load = f"CREATE OR REPLACE MODEL m FROM {literal(folder / name)}"
        cases[f"Import of `{name}`"] = (load, convert(name, "copy-model.ubj"))
    cases["Import from LightGBM"] = (
        f"CREATE OR REPLACE MODEL m FROM {literal(folder / 'model.txt')}",
        {
            "lightgbm": lambda: lightgbm.Booster(model_file=folder / "model.txt").save_model(
                folder / "copy.txt"
            )
        },
    )
    return cases


def logistic(scores: Floats, data: Any) -> tuple[Floats, Floats]:
    probabilities = 1 / (1 + np.exp(-scores))
    return probabilities - data.get_label(), probabilities * (1 - probabilities)


def main() -> None:
    given = parser(__doc__).parse_args()
    bowyer = Bowyer(given.binary, given.folder, given.threads)
    train = WORK.files(bowyer.folder)[0]
    print("| Feature | Fastest peer | Its s | Command s | Statement s | Ratio |\n|---|---|---|---|---|---|")
    for name, (sql, peers) in (training_cases(bowyer, train) | file_cases(bowyer, train)).items():
        best, peer = min((seconds(work), peer) for peer, work in peers.items())
        once, thrice = (seconds(functools.partial(bowyer.run, ";".join([sql] * runs))) for runs in (1, 3))
        ours = (thrice - once) / 2
        print(f"| {name} | {peer} | {best:.2f} | {once:.2f} | {ours:.2f} | {best / ours:.1f}x |", flush=True)
    rows = read(train)
    custom = both(lambda module: boost(module, rows, bowyer.threads, obj=logistic))
    best, peer = min((seconds(work), peer) for peer, work in custom.items())
    print(f"\nA custom objective on rows in memory takes {peer} {best:.2f} s.")


if __name__ == "__main__":
    main()
