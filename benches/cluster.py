"""Measures a cluster on loopback: `python benches/cluster.py BOWYER cost|traffic [--folder DIR]`.

cost     times two one-thread workers against one two-thread process, and compares their peak memory.
traffic  counts round trips and bytes per tree on 2, 16 and 128 workers. It needs `ss` (iproute2).

Both check that every cluster's model has the same bytes as that of one process.
"""

import argparse
import dataclasses
import os
import re
import secrets
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from workloads import WORKLOADS, Workload

Process = subprocess.Popen[str]
# A hundred workers that share a few cores can be slow to answer without being lost.
PATIENCE = ["--timeout", "120"]


@dataclasses.dataclass(frozen=True)
class Bench:
    binary: Path
    folder: Path
    models: Path

    @contextmanager
    def start(self, *arguments: str) -> Iterator[Process]:
        pipe = subprocess.PIPE
        with subprocess.Popen([self.binary, *arguments], stdout=pipe, stderr=pipe, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def workers(self, count: int) -> Iterator[tuple[list[Process], list[str]]]:
        """One-thread workers, and the flags that use them."""
        with ExitStack() as stack:
            serve = ["worker", "--listen", "127.0.0.1:0", "--threads", "1", *PATIENCE]
            workers = [stack.enter_context(self.start(*serve)) for _ in range(count)]
            urls = [next_line(worker).removeprefix("listening on ") for worker in workers]
            yield workers, ["--workers", ",".join(urls), "--traffic", *PATIENCE]

    @contextmanager
    def train(self, work: Workload, rounds: int, flags: list[str]) -> Iterator[tuple[Process, float, bytes]]:
        """Gives the process, which is held alive by unread output, its seconds and its model."""
        options = f"objective = '{work.objective}', n_estimators = {rounds}, max_depth = {work.max_depth}"
        rows = str(work.files(self.folder)[0]).replace("'", "''")
        script = f"CREATE OR REPLACE MODEL m OPTIONS ({options}, eta = 0.1) AS SELECT * FROM '{rows}'"
        script += "; SELECT * FROM range(50000)"
        common = ["--quiet", "--format", "csv", "--threads", "2", "--models", str(self.models), "-c", script]
        started = time.perf_counter()
        with self.start(*common, *flags) as process:
            next_line(process)
            yield process, time.perf_counter() - started, (self.models / "m.bowyer").read_bytes()


def next_line(process: Process) -> str:
    assert process.stdout is not None
    line: str = process.stdout.readline()
    if not line:
        raise SystemExit(process.communicate()[1])
    return line.strip()


def peak_mb(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def bytes_received() -> Counter[int]:
    """By process id, over all of its open sockets, as the kernel counts them."""
    sockets = subprocess.run(["ss", "-tinpHO"], capture_output=True, text=True, check=True).stdout
    received: Counter[int] = Counter()
    for pid, count in re.findall(r"pid=(\d+).* bytes_received:(\d+)", sockets):
        received[int(pid)] += int(count)
    return received


def require_same(model: bytes, expected: bytes, workers: int) -> None:
    if model != expected:
        raise SystemExit(f"the model from {workers} workers differs from that of one process")


def cost(bench: Bench, work: Workload, rounds: int) -> None:
    with bench.train(work, rounds, []) as (alone, alone_seconds, expected):
        alone_mb = peak_mb(alone)
        print(f"one process: {alone_seconds:.1f} s, {cpu_seconds(alone):.1f} s of CPU, {alone_mb:.0f} MB")
    with bench.workers(2) as (workers, flags), bench.train(work, rounds, flags) as (head, seconds, model):
        require_same(model, expected, 2)
        print(f"two workers: {seconds:.1f} s, {seconds / alone_seconds:.2f}x (at most 1.3x)")
        for name, process in [("worker", workers[0]), ("worker", workers[1]), ("coordinator", head)]:
            share = peak_mb(process) / alone_mb
            print(f"  {name}: {cpu_seconds(process):.1f} s of CPU, {peak_mb(process):.0f} MB, {share:.0%}")


def totals(bench: Bench, work: Workload, rounds: int, count: int, expected: bytes) -> list[int]:
    """Round trips, then bytes: sent and received by the coordinator, and received by each worker."""
    with bench.workers(count) as (workers, flags), bench.train(work, rounds, flags) as (head, _, model):
        require_same(model, expected, count)
        received = bytes_received()
        trips, sent, _ = map(int, re.findall(r"\d+", head.communicate()[1]))
        return [trips, sent, *(received[process.pid] for process in [head, *workers])]


def traffic(bench: Bench, work: Workload, rounds: int, counts: list[int]) -> None:
    """The difference between a fit of one round and a longer one leaves loading out."""
    models = {}
    for length in (1, 1 + rounds):
        with bench.train(work, length, []) as (_, _, model):
            models[length] = model
    print("| Workers | Round trips | Coordinator sends | Coordinator receives | Busiest worker receives |")
    print("|---|---|---|---|---|")
    for count in counts:
        short, long = (totals(bench, work, length, count, model) for length, model in models.items())
        trips, sent, received, *others = (
            (more - less) / rounds for less, more in zip(short, long, strict=True)
        )
        sizes = " | ".join(f"{size / 1e6:.3f} MB" for size in (sent, received, max(others)))
        print(f"| {count} | {trips:.1f} | {sizes} |", flush=True)
    print("Every model has the same bytes as that of one process.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bowyer", type=Path, help="the binary to measure")
    parser.add_argument("measure", choices=["cost", "traffic"])
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "bench")
    parser.add_argument("--workload", choices=WORKLOADS, help="default: big for cost, dense for traffic")
    parser.add_argument("--rows", type=int, help="default: the workload's")
    parser.add_argument("--rounds", type=int, help="default: 100 for cost, 10 for traffic")
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 16, 128], help="for traffic")
    args = parser.parse_args()
    work = WORKLOADS[args.workload or ("big" if args.measure == "cost" else "dense")]
    if args.rows:
        work = dataclasses.replace(work, table=f"{work.table}-{args.rows}", rows=args.rows)
    os.environ["BOWYER_TOKEN"] = secrets.token_hex()
    with tempfile.TemporaryDirectory() as models:
        bench = Bench(args.bowyer.resolve(), args.folder, Path(models))
        if args.measure == "cost":
            cost(bench, work, args.rounds or 100)
        else:
            traffic(bench, work, args.rounds or 10, args.workers)


if __name__ == "__main__":
    main()
