"""Measures factorization machines: `python benches/fm.py BOWYER [CASE ...]`.

ratings, liked  MovieLens against myFM. They need Debian's r-cran-dslabs, or its folder in DSLABS.
clicks          Two million rows of 20 string ids against xLearn.
kddb            One epoch at rank 32 on 20 million sparse rows. Its file takes 3 GB.
join            Prediction over 10,000 users times 1,000 items.
workers         Training on 1, 3 and 128 workers on loopback, against one process.

The peers need a Python of their own, which docs/fm.md describes. Their results are kept in the folder.
"""

import json
import os
import resource
import secrets
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from command import Bowyer, literal, parser
from fm_workloads import files

from cluster import Bench, next_line

CASES = ["ratings", "liked", "clicks", "kddb", "join", "workers"]


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def peer(bowyer: Bowyer, name: str) -> dict[str, float]:
    kept = bowyer.folder / f"{name}.peer.json"
    if not kept.exists():
        script = Path(__file__).with_name("fm_peers.py")
        command = [sys.executable, script, *files(name, bowyer.folder), str(bowyer.threads)]
        output = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
        kept.write_text(output.splitlines()[-1])
    return json.loads(kept.read_text())


def train(bowyer: Bowyer, name: str, options: dict[str, Any]) -> None:
    (rows, test), before = files(name, bowyer.folder), children_cpu()
    outcome = bowyer.train(rows, {"model_type": "fm"} | options)
    cpu, epochs = children_cpu() - before, outcome.rows[0]["rounds"]
    print(
        f"{name} {options}: {outcome.seconds:.2f} s, {cpu:.2f} CPU s, {outcome.peak_mb:.0f} MB, "
        f"{epochs} epochs, test loss {bowyer.loss(test):.5f}"
    )


def join(bowyer: Bowyer) -> None:
    bowyer.run(
        """CREATE OR REPLACE MODEL m OPTIONS (model_type = 'fm', epochs = 1, categorical = ['item']) AS
           SELECT 'user ' || (value % 10000) AS visitor, value / 7 % 1000 AS item, value % 3 = 0 AS label
           FROM range(200000)"""
    )
    before = children_cpu()
    outcome = bowyer.run(
        """SELECT count(*) AS pairs, avg(predict_proba('m')) AS chance
           FROM (SELECT 'user ' || value AS visitor FROM range(10000))
           CROSS JOIN (SELECT value AS item FROM range(1000))"""
    )
    cpu = children_cpu() - before
    print(f"join: {outcome.rows[0]['pairs']} pairs, {outcome.seconds:.2f} s, {cpu:.2f} CPU s")


def workers(bowyer: Bowyer) -> None:
    """Both solvers on 200,000 rows of clicks."""
    os.environ["BOWYER_TOKEN"] = secrets.token_hex(16)
    bench, rows = (
        Bench(bowyer.binary, bowyer.folder, bowyer.folder / "models"),
        files("clicks", bowyer.folder)[1],
    )
    for solver in ("vb", "adagrad"):
        script = f"""CREATE OR REPLACE MODEL m OPTIONS (model_type = 'fm', solver = '{solver}', epochs = 1)
            AS SELECT c0, c3, c6, c9, c12, label FROM {literal(rows)}"""
        bowyer.run(script)
        expected = (bench.models / "m.bowyer").read_bytes()
        for count in (1, 3, 128):
            with bench.workers(count) as (_, flags):
                start = time.perf_counter()
                with bench.start("--quiet", "--models", str(bench.models), "-c", script, *flags) as process:
                    next_line(process)
                    traffic = process.communicate()[1].strip()
                seconds, is_same = (
                    time.perf_counter() - start,
                    (bench.models / "m.bowyer").read_bytes() == expected,
                )
                print(f"{solver} on {count} workers: {seconds:.1f} s, the same file: {is_same}; {traffic}")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("cases", nargs="*", default=CASES)
    given = arguments.parse_args()
    bowyer = Bowyer(given.binary.resolve(), given.folder, given.threads)
    for case in given.cases:
        if case in ("join", "workers"):
            {"join": join, "workers": workers}[case](bowyer)
        elif case == "kddb":
            train(bowyer, case, {"rank": 32, "epochs": 1})
        else:
            print(f"{case}, the peer: {peer(bowyer, case)}")
            train(bowyer, case, {"rank": 8})
            if case == "clicks":
                # As xLearn does it, with no refit.
                train(bowyer, case, {"rank": 8, "validation_fraction": 0.1})


if __name__ == "__main__":
    main()
