"""Seeded synthetic tables with a non-linear signal, some real ones, and the settings for each."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Columns = dict[str, pa.Array]
TEST_ROWS = 200_000


@dataclass(frozen=True)
class Workload:
    table: str
    rows: int
    make: Callable[[np.random.Generator, int], Columns]
    objective: str
    rounds: int
    max_depth: int = 6
    max_leaves: int = 0
    classes: int = 0
    # Further options under XGBoost's names.
    extra: dict[str, Any] = field(default_factory=dict)
    # A real table ignores the generator, and every fifth row of it is a test row.
    is_real: bool = False

    def options(self) -> dict[str, Any]:
        options = {"objective": self.objective, "eta": 0.1, "max_bin": 255, "lambda": 1}
        leaves = {"max_leaves": self.max_leaves, "grow_policy": "lossguide"} if self.max_leaves else {}
        return options | {"max_depth": self.max_depth} | leaves | self.extra

    def files(self, folder: Path) -> tuple[Path, Path]:
        """The training and test files, which are written on first use."""
        train, test = folder / f"{self.table}.train.parquet", folder / f"{self.table}.test.parquet"
        if not test.exists():
            folder.mkdir(parents=True, exist_ok=True)
            table = pa.table(self.make(np.random.default_rng(1), self.rows))
            if self.is_real:
                is_test = np.arange(len(table)) % 5 == 0
                table, held = table.filter(~is_test), table.filter(is_test)
            else:
                held = pa.table(self.make(np.random.default_rng(2), min(self.rows, TEST_ROWS)))
            pq.write_table(table, train)
            pq.write_table(held, test)
        return train, test


def normals(rng: np.random.Generator, rows: int, count: int) -> list[NDArray[np.float32]]:
    return [rng.standard_normal(rows, dtype=np.float32) for _ in range(count)]


def signal(x: list[NDArray[np.float32]], seed: int = 0) -> Floats:
    """A sum of waves, products and steps with a standard deviation near 2."""
    shape = np.random.default_rng(seed)
    total = np.zeros(len(x[0]))
    for term in range(24):
        a, b = (x[i] for i in shape.choice(min(len(x), 60), 2, replace=False))
        forms = (np.sin(2 * a), a * b, np.abs(a) - 0.8, (a > 0.3) * b, a)
        total += shape.uniform(0.2, 0.8) * shape.choice([-1, 1]) * forms[term % len(forms)]
    return total


def named(x: list[NDArray[np.float32]], label: NDArray[np.generic]) -> Columns:
    return {f"x{i}": pa.array(column) for i, column in enumerate(x)} | {"label": pa.array(label)}


def coin(rng: np.random.Generator, margin: Floats) -> NDArray[np.int32]:
    return (margin + rng.logistic(size=len(margin)) > 0).astype(np.int32)


def binary(features: int) -> Callable[[np.random.Generator, int], Columns]:
    def make(rng: np.random.Generator, rows: int) -> Columns:
        x = normals(rng, rows, features)
        return named(x, coin(rng, signal(x)))

    return make


def regression(rng: np.random.Generator, rows: int) -> Columns:
    x = normals(rng, rows, 12)
    return named(x, signal(x) + rng.standard_normal(rows))


def multiclass(rng: np.random.Generator, rows: int) -> Columns:
    x = normals(rng, rows, 10)
    margins = np.stack([signal(x, seed) for seed in range(7)], axis=1)
    for width in (4, 40):
        level = rng.integers(width, size=rows)
        margins += np.random.default_rng(width).standard_normal((width, 7))[level]
        x += [(level == i).astype(np.float32) for i in range(width)]
    return named(x, np.argmax(margins + rng.gumbel(size=margins.shape), axis=1).astype(np.int32))


def mixed(rng: np.random.Generator, rows: int) -> Columns:
    x = normals(rng, rows, 8)
    margin = 0.7 * signal(x)
    columns = {
        f"x{i}": pa.array(column + rng.normal(0, 1e-6, rows), mask=rng.random(rows) < 0.1)
        for i, column in enumerate(x)
    }
    for i, size in enumerate((3, 7, 20, 50, 150, 400, 1000, 3000)):
        level = (size * rng.random(rows) ** 2).astype(np.int64)
        margin += np.random.default_rng(size).normal(0, 0.4, size)[level]
        columns[f"c{i}"] = pa.array([f"value-{v}" for v in range(size)]).take(level)
    return columns | {"label": pa.array(coin(rng, margin))}


def ranking(rng: np.random.Generator, rows: int) -> Columns:
    x = normals(rng, rows, 136)
    groups = np.repeat(np.arange(rows // 20), rng.integers(20, 221, rows // 20))[:rows]
    grades = np.digitize(signal(x) + rng.standard_normal(rows), [0.5, 2, 3.2, 4.5])
    return named(x, grades.astype(np.int32)) | {"qid": pa.array(groups)}


def sparse(features: int, per_row: int) -> Callable[[np.random.Generator, int], Columns]:
    """Long-tailed keys with small counts as values."""

    def make(rng: np.random.Generator, rows: int) -> Columns:
        keys = np.sort((features ** rng.random((rows, per_row)) ** 0.6).astype(np.int64) - 1, axis=1)
        is_new = np.diff(keys, axis=1, prepend=-1) > 0
        values = rng.geometric(0.6, keys.shape).astype(np.float64) * is_new
        effects = np.random.default_rng(0).standard_normal(features) / (1 + np.arange(features) / 300)
        offsets = np.concatenate([[0], np.cumsum(is_new.sum(axis=1))]).astype(np.int32)
        maps = pa.MapArray.from_arrays(offsets, pa.array(keys[is_new]), pa.array(values[is_new]))
        return {"features": maps, "label": pa.array(coin(rng, (effects[keys] * np.sqrt(values)).sum(axis=1)))}

    return make


def skewed(rng: np.random.Generator, rows: int) -> Columns:
    x = normals(rng, rows, 20)
    return named(x, rng.poisson(np.exp(signal(x) / 3)) * rng.gamma(2, 0.5, rows))


def amounts(rng: np.random.Generator, rows: int) -> Columns:
    x = normals(rng, rows, 20)
    return named(x, np.exp(signal(x) / 3) * rng.gamma(2, 0.5, rows))


def counts(rng: np.random.Generator, rows: int) -> Columns:
    x = normals(rng, rows, 20)
    return named(x, rng.poisson(np.exp(signal(x) / 3)).astype(np.float64))


def graded(rng: np.random.Generator, rows: int) -> Columns:
    """Small groups, whose rows are relevant or not."""
    x = normals(rng, rows, 20)
    return named(x, coin(rng, signal(x) - 2)) | {"qid": pa.array(np.arange(rows) // 25)}


def sensors(rng: np.random.Generator, rows: int) -> Columns:
    """Ten full columns, and 190 that are missing in 49 rows of 50."""
    x = normals(rng, rows, 200)
    for column in x[10:]:
        column[rng.random(rows) < 0.98] = np.nan
    return named(x, coin(rng, signal(x[:10]) + np.nansum(x[10:60], axis=0)))


def flights(_: np.random.Generator, __: int) -> Columns:
    table = pq.read_table(Path(__file__).parent.parent / "testdata/flights.parquet")
    table = table.filter(table["arr_delay"].is_valid())
    names = ["month", "day", "sched_dep_time", "sched_arr_time", "carrier", "origin", "dest", "distance"]
    late = (table["arr_delay"].to_numpy() > 15).astype(np.int32)
    return {name: table[name] for name in names} | {"label": pa.array(late)}


def covertype(_: np.random.Generator, rows: int) -> Columns:
    """Blackard and Dean's forest cover types (UCI), which scikit-learn downloads."""
    from sklearn.datasets import fetch_covtype

    x, label = fetch_covtype(return_X_y=True, shuffle=True, random_state=0)
    return named(list(x[:rows].T.astype(np.float32)), label[:rows] - 1)


def fashion(_: np.random.Generator, __: int) -> Columns:
    """Zalando's Fashion-MNIST, from Debian's package dataset-fashion-mnist."""

    def read(name: str, header: int) -> NDArray[np.uint8]:
        path = Path(f"/usr/share/datasets/fashion-mnist/train-{name}-ubyte.gz")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    pixels = read("images-idx3", 16).reshape(-1, 784).T.astype(np.float32)
    return named(list(pixels), read("labels-idx1", 8).astype(np.int32))


BINARY, SOFTMAX = "binary:logistic", "multi:softprob"
HALVES = [[f"x{i}" for i in range(first, first + 10)] for first in (0, 10)]
WORKLOADS = {
    "dense": Workload("dense", 1_000_000, binary(28), BINARY, 100),
    "leafwise": Workload("dense", 1_000_000, binary(28), BINARY, 50, max_depth=0, max_leaves=255),
    "wide": Workload("wide", 100_000, binary(500), BINARY, 50),
    "rank": Workload("rank", 240_000, ranking, "rank:ndcg", 50),
    "multiclass": Workload("multiclass", 300_000, multiclass, SOFTMAX, 30, classes=7),
    "mixed": Workload("mixed", 1_000_000, mixed, BINARY, 100),
    "small": Workload("small", 20_000, regression, "reg:squarederror", 500),
    "big": Workload("big", 10_000_000, binary(28), BINARY, 10),
    "sparse": Workload("sparse", 300_000, sparse(20_000, 40), BINARY, 50),
    "flights": Workload("flights", 0, flights, BINARY, 200, is_real=True),
    "covertype": Workload("covertype", 100_000, covertype, SOFTMAX, 50, classes=7, is_real=True),
    "fashion": Workload("fashion", 0, fashion, SOFTMAX, 5, classes=10, is_real=True),
    "dart": Workload("medium", 200_000, binary(20), BINARY, 60, extra={"booster": "dart", "rate_drop": 0.1}),
    "forest": Workload(
        "medium",
        200_000,
        binary(20),
        BINARY,
        1,
        10,
        extra={"num_parallel_tree": 50, "subsample": 0.6, "eta": 1},
    ),
    "monotone": Workload(
        "medium", 200_000, binary(20), BINARY, 100, extra={"monotone_constraints": {"x1": 1}}
    ),
    "quantile": Workload("skewed", 200_000, skewed, "reg:quantileerror", 100, extra={"quantile_alpha": 0.9}),
    "tweedie": Workload("skewed", 200_000, skewed, "reg:tweedie", 100),
    "absolute": Workload("skewed", 200_000, skewed, "reg:absoluteerror", 100),
    "huber": Workload("skewed", 200_000, skewed, "reg:pseudohubererror", 100),
    "log-error": Workload("skewed", 200_000, skewed, "reg:squaredlogerror", 100),
    "poisson": Workload("counts", 200_000, counts, "count:poisson", 100),
    "gamma": Workload("amounts", 200_000, amounts, "reg:gamma", 100),
    "proportion": Workload("medium", 200_000, binary(20), "reg:logistic", 100),
    "weighted": Workload("medium", 200_000, binary(20), BINARY, 100, extra={"scale_pos_weight": 3}),
    "interactions": Workload(
        "medium", 200_000, binary(20), BINARY, 100, extra={"interaction_constraints": HALVES}
    ),
    "pairwise": Workload("graded", 200_000, graded, "rank:pairwise", 50),
    "map": Workload("graded", 200_000, graded, "rank:map", 50, extra={"eval_metric": "ndcg@10"}),
    "sensors": Workload("sensors", 300_000, sensors, BINARY, 50),
    "keys": Workload("keys", 1_000_000, sparse(1_000_000, 30), BINARY, 20),
}
