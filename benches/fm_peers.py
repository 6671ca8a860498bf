"""Trains myFM or xLearn at rank 8 from a Parquet file, and prints its times and test loss as JSON.

python benches/fm_peers.py TRAIN TEST THREADS
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import scipy.sparse
from numpy.typing import NDArray
from workloads import Floats

RANK = 8


class Ids:
    """Numbers the values of every column of a training file. Unseen values get one number more."""

    def __init__(self, train: pa.Table) -> None:
        self.values = {name: train[name].unique() for name in train.column_names if name != "label"}
        self.sizes = [len(values) + 1 for values in self.values.values()]

    def of(self, table: pa.Table) -> NDArray[np.int64]:
        found = [pc.index_in(table[name], seen).fill_null(len(seen)) for name, seen in self.values.items()]
        return np.stack([column.to_numpy() for column in found], axis=1) + np.cumsum([0, *self.sizes[:-1]])

    def matrix(self, table: pa.Table) -> scipy.sparse.csr_matrix:
        ids = self.of(table)
        parts = (np.ones(ids.size), ids.ravel(), np.arange(0, ids.size + 1, ids.shape[1]))
        return scipy.sparse.csr_matrix(parts, shape=(len(ids), sum(self.sizes)))

    def write_libsvm(self, table: pa.Table, path: Path) -> str:
        entries = [pc.binary_join_element_wise(pc.cast(ids, "string"), ":1", "") for ids in self.of(table).T]
        lines = pa.table([table["label"], *entries], [str(column) for column in range(len(entries) + 1)])
        style = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
        pyarrow.csv.write_csv(lines, path, style)
        return str(path)


class Clock:
    def __init__(self) -> None:
        self.start = (time.perf_counter(), time.process_time())

    def read(self) -> dict[str, float]:
        return {"seconds": time.perf_counter() - self.start[0], "cpu": time.process_time() - self.start[1]}


def log_loss(labels: Floats, chances: Floats) -> float:
    return float(-np.log(np.where(labels > 0, chances, 1 - chances).clip(1e-15)).mean())


def gibbs(train: Path, test: pa.Table) -> dict[str, float]:
    """200 samples with a prior for each field, as in myFM's own MovieLens examples."""
    import myfm

    clock, rows, truth = Clock(), pq.read_table(train), test["label"].to_numpy()
    ids, is_binary = Ids(rows), pa.types.is_integer(rows["label"].type)
    model = (myfm.MyFMClassifier if is_binary else myfm.MyFMRegressor)(rank=RANK)
    model.fit(ids.matrix(rows), rows["label"].to_numpy(), n_iter=200, group_shapes=ids.sizes)
    times = clock.read()
    if is_binary:
        return times | {"loss": log_loss(truth, model.predict_proba(ids.matrix(test)))}
    return times | {"loss": float(np.sqrt(np.mean((model.predict(ids.matrix(test)) - truth) ** 2)))}


def xlearn(train: Path, test: pa.Table, threads: int, folder: Path) -> dict[str, float]:
    """Its defaults, stopping early on a tenth of the rows. `fit_` times leave out writing its text files."""
    import xlearn

    clock, rows = Clock(), pq.read_table(train)
    ids, model, border = Ids(rows), xlearn.create_fm(), len(rows) // 10
    model.setValidate(ids.write_libsvm(rows[:border], folder / "held.txt"))
    model.setTrain(ids.write_libsvm(rows[border:], folder / "train.txt"))
    fit_clock = Clock()
    model.fit({"task": "binary", "k": RANK, "epoch": 100, "nthread": threads}, str(folder / "model"))
    times = clock.read() | {f"fit_{name}": value for name, value in fit_clock.read().items()}
    model.setTest(ids.write_libsvm(test, folder / "test.txt"))
    model.setSigmoid()
    model.predict(str(folder / "model"), str(folder / "chances.txt"))
    return times | {"loss": log_loss(test["label"].to_numpy(), np.loadtxt(folder / "chances.txt"))}


def main(train: Path, test: pa.Table, threads: int) -> None:
    pa.set_cpu_count(threads)
    with tempfile.TemporaryDirectory() as folder:
        found = xlearn(train, test, threads, Path(folder)) if "clicks" in train.name else gibbs(train, test)
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), pq.read_table(sys.argv[2]), int(sys.argv[3]))
