"""The tables that factorization machines are measured on."""

import bz2
import lzma
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from workloads import TEST_ROWS, coin

DSLABS = Path(os.environ.get("DSLABS", "/usr/lib/R/site-library/dslabs"))
CLICK_FIELDS = np.geomspace(4, 200_000, 20).round().astype(int)


def movielens() -> pd.DataFrame:
    """GroupLens's 100,004 ratings, from Debian's package r-cran-dslabs, as seven fields of ids."""
    import rdata

    start, length = map(int, rdata.read_rds(DSLABS / "data/Rdata.rdx")["variables"]["movielens"])
    entry = (DSLABS / "data/Rdata.rdb").read_bytes()[start : start + length]
    if entry[4:5] == b"Z":
        raw = lzma.decompress(entry[5:], lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2}])
    else:
        raw = bz2.decompress(entry[5:]) if entry[4:5] == b"2" else zlib.decompress(entry[4:])
    ratings = rdata.conversion.convert(rdata.parser.parse_data(raw, extension=".rds"))
    when = pd.to_datetime(ratings["timestamp"].astype("int64"), unit="s").dt
    fields = {name: ratings[name] for name in ("userId", "movieId", "year", "genres")}
    fields |= {"rated_in": when.year, "weekday": when.weekday, "hour": when.hour}
    table = pd.DataFrame({name.lower(): column.astype(str) for name, column in fields.items()})
    return table.assign(label=ratings["rating"]).reset_index(drop=True)


def clicks(rng: np.random.Generator, rows: int) -> pa.Table:
    """Long-tailed string ids in 20 fields. Clicks are rare, and drawn from a rank-4 machine."""
    margin, total, columns = np.full(rows, -3.9), np.zeros((rows, 4)), {}
    for field, size in enumerate(CLICK_FIELDS):
        truth = np.random.default_rng(field)
        level = truth.permutation(size)[((size + 1) ** rng.random(rows)).astype(np.int64) - 1]
        vectors = truth.normal(0, 0.2, (size, 4))[level]
        margin += truth.normal(0, 0.25, size)[level] + (vectors * total).sum(axis=1)
        total += vectors
        names = [f"{(value * 2654435761 + field) % 2**32:08x}" for value in range(size)]
        columns[f"c{field}"] = pa.array(names).take(level)
    return pa.table(columns | {"label": pa.array(coin(rng, margin))})


def kddb(rows: int) -> Iterator[pa.Table]:
    """Rows of about 30 keys with the value 1, out of 30 million: 24 from Zipf's law, and 6 of any."""
    rng, keys, step = np.random.default_rng(1), 30_000_000, 250_000
    for _ in range(rows // step):
        common = np.exp(np.log(np.float32(keys)) * rng.random((step, 26), np.float32)).astype(np.int32) - 1
        drawn = np.sort(np.hstack([common, rng.integers(keys, size=(step, 6), dtype=np.int32)]), axis=1)
        is_new = np.diff(drawn, axis=1, prepend=-1) > 0
        margin = (((drawn % 7).astype(np.float32) - 3) * is_new).sum(axis=1).astype(np.float64) / 8
        offsets = np.concatenate([[0], np.cumsum(is_new.sum(axis=1))]).astype(np.int32)
        maps = pa.MapArray.from_arrays(offsets, drawn[is_new], np.ones(offsets[-1], np.float32))
        yield pa.table({"features": maps, "label": coin(rng, margin)})


def files(name: str, folder: Path) -> tuple[Path, Path]:
    """The training and test files, which are written on first use."""
    train, test = folder / f"{name}.train.parquet", folder / f"{name}.test.parquet"
    if test.exists():
        return train, test
    folder.mkdir(parents=True, exist_ok=True)
    if name == "clicks":
        pq.write_table(clicks(np.random.default_rng(1), 2_000_000), train, row_group_size=250_000)
        pq.write_table(clicks(np.random.default_rng(2), TEST_ROWS), test)
    elif name == "kddb":
        parts = kddb(20_250_000)
        held = next(parts)
        with pq.ParquetWriter(train, held.schema) as writer:
            for part in parts:
                writer.write_table(part)
        pq.write_table(held, test)
    else:
        table = movielens()
        if name == "liked":
            table["label"] = (table["label"] >= 4).astype(np.int32)
        is_test = np.random.default_rng(1).random(len(table)) < 0.2
        table[~is_test].to_parquet(train, index=False)
        table[is_test].to_parquet(test, index=False)
    return train, test
