"""Seeded synthetic tables with a non-linear signal, and the settings that each is trained with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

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

    def files(self, folder: Path) -> tuple[Path, Path]:
        """The training and test files, which are written on first use."""
        train, test = folder / f"{self.table}.train.parquet", folder / f"{self.table}.test.parquet"
        if not test.exists():
            folder.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table(self.make(np.random.default_rng(1), self.rows)), train)
            pq.write_table(pa.table(self.make(np.random.default_rng(2), min(self.rows, TEST_ROWS))), test)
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


WORKLOADS = {
    "dense": Workload("dense", 1_000_000, binary(28), "binary:logistic", 100),
    "leafwise": Workload("dense", 1_000_000, binary(28), "binary:logistic", 50, max_depth=0, max_leaves=255),
    "wide": Workload("wide", 100_000, binary(500), "binary:logistic", 50),
    "multiclass": Workload("multiclass", 300_000, multiclass, "multi:softprob", 30, classes=7),
    "mixed": Workload("mixed", 1_000_000, mixed, "binary:logistic", 100),
    "small": Workload("small", 20_000, regression, "reg:squarederror", 500),
    "big": Workload("big", 10_000_000, binary(28), "binary:logistic", 10),
}
