"""Times Bowyer beside its peers, from a Parquet file to a trained model, and prints a Markdown table."""

import json
import subprocess
import sys
from pathlib import Path

from command import Bowyer, Outcome, parser
from peers import PEERS
from workloads import WORKLOADS

# Where the fastest peer takes less, each side gets three runs.
SHORT_SECONDS = 8


def run_peer(peer: str, workload: str, bowyer: Bowyer, limit: float) -> dict[str, float] | None:
    """In a process of its own. `None` if the peer cannot do the work, or not within `limit` seconds."""
    script = [sys.executable, str(Path(__file__).with_name("peers.py")), peer, workload]
    command = [*script, str(bowyer.folder), str(bowyer.threads), str(limit)]
    done = subprocess.run(command, capture_output=True, text=True)
    report = (done.stderr if done.returncode else done.stdout).splitlines()[-1:]
    print(workload, peer, *report, file=sys.stderr)
    return None if done.returncode else json.loads(report[0])


def compare(name: str, bowyer: Bowyer, peers: list[str]) -> str:
    work = WORKLOADS[name]
    train, test = work.files(bowyer.folder)
    results: dict[str, dict[str, float]] = {}
    for peer in peers:
        least = min((result["seconds"] for result in results.values()), default=0)
        if result := run_peer(peer, name, bowyer, least):
            results[peer] = result
    peer, best = min(results.items(), key=lambda entry: entry[1]["seconds"])
    runs = 3 if best["seconds"] < SHORT_SECONDS else 1
    again = (run_peer(peer, name, bowyer, 0) for _ in range(runs - 1))
    best = min([best, *filter(None, again)], key=lambda result: result["seconds"])

    def fastest(further: dict[str, int], vector_path: str = "") -> Outcome:
        options = work.options() | {"n_estimators": work.rounds} | further
        return min(
            (bowyer.train(train, options, vector_path) for _ in range(runs)), key=lambda run: run.seconds
        )

    exact, avx2, ours = fastest({"split_sample": 1}), fastest({}, "avx2"), fastest({})
    cells = [
        f"{name} | {peer} | {best['seconds']:.2f} | {ours.seconds:.2f}",
        *(f"{best['seconds'] / outcome.seconds:.1f}x" for outcome in (ours, exact, avx2)),
        f"{bowyer.loss(test):.4f} / {best['loss']:.4f} | {ours.peak_mb:.0f} / {best['peak_mb']:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    arguments.add_argument("--peers", nargs="+", default=list(PEERS), choices=list(PEERS))
    given = arguments.parse_args()
    print("| Workload | Fastest peer | Its s | Bowyer s | Ratio | Exact | AVX2 | Test loss | Peak MB |")
    print("|---|---|---|---|---|---|---|---|---|")
    for name in given.workloads:
        print(compare(name, Bowyer(given.binary, given.folder, given.threads), given.peers), flush=True)


if __name__ == "__main__":
    main()
