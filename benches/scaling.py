"""Prints how time and memory grow with the input, the start-up time, and a fit's serial share.

The serial share needs Linux's perf. On two threads it is twice the share of their time that they do no work.
"""

import re
import shutil
import subprocess
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from command import Bowyer, Outcome, literal, parser
from workloads import BINARY, WORKLOADS, coin, named, normals, signal

BASE = {"rows": 200_000, "features": 20, "categories": 1000}
SAMPLES_A_SECOND = 4000
WAITING = re.compile(
    "rayon_core|crossbeam|take_turn|sched|futex|task_switch|spin_unlock|clock_gettime|Timespec|vdso"
)


def fit(bowyer: Bowyer, rows: int, features: int, categories: int) -> Outcome:
    rng, file = np.random.default_rng(0), bowyer.folder / "scaling.parquet"
    x, level = normals(rng, rows, features), rng.integers(categories, size=rows)
    label = coin(rng, signal(x) + rng.standard_normal(categories)[level])
    pq.write_table(pa.table(named(x, label) | {"c": pa.array(level).cast(pa.string())}), file)
    return bowyer.train(file, {"objective": BINARY, "n_estimators": 30})


def idle_share(samples: list[str]) -> float:
    seconds = float(samples[-1].split(":")[0]) - float(samples[0].split(":")[0])
    return 2 - sum(not WAITING.search(line) for line in samples) / SAMPLES_A_SECOND / seconds


def serial_shares(bowyer: Bowyer, name: str) -> tuple[float, float]:
    """Of the whole command, and of its rounds."""
    work = WORKLOADS[name]
    sql = bowyer.create(work.files(bowyer.folder)[0], work.options() | {"n_estimators": work.rounds})
    with tempfile.NamedTemporaryFile() as data:
        record = ["perf", "record", "-q", "-e", "cpu-clock", "-F", str(SAMPLES_A_SECOND), "-o", data.name]
        subprocess.run(
            [*record, str(bowyer.binary), "--quiet", "--threads", "2", "-c", sql],
            cwd=bowyer.folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        samples = subprocess.check_output(["perf", "script", "-i", data.name, "-F", "time,ip,sym"], text=True)
    lines = samples.splitlines()
    summing = [number for number, line in enumerate(lines) if "kernels::histogram" in line]
    return idle_share(lines), idle_share(lines[summing[0] : summing[-1]])


def main() -> None:
    given = parser(__doc__).parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    bowyer = Bowyer(given.binary.resolve(), given.folder, given.threads)
    base = fit(bowyer, **BASE)
    print("| Ten times the | Time | Peak memory |\n|---|---|---|")
    for name, size in BASE.items():
        large = fit(bowyer, **BASE | {name: 10 * size})
        print(f"| {name} | {large.seconds / base.seconds:.1f}x | {large.peak_mb / base.peak_mb:.1f}x |")
    one_row = f"SELECT predict('m', {'0.5, ' * BASE['features']}{literal('7')})"
    print(
        f"\nStart-up and one prediction: {1000 * min(bowyer.run(one_row).seconds for _ in range(5)):.0f} ms"
    )
    for name in ("dense", "wide") if shutil.which("perf") else ():
        whole, rounds = min(serial_shares(bowyer, name) for _ in range(3))
        print(f"Serial share on {name}: {whole:.1%} of the command, {rounds:.1%} of the rounds")


if __name__ == "__main__":
    main()
