"""Running the `bowyer` command, as the benchmarks need it."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def parser(about: str | None) -> argparse.ArgumentParser:
    """The arguments that every benchmark takes."""
    arguments = argparse.ArgumentParser(description=about)
    arguments.add_argument("binary", type=Path)
    arguments.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "bowyer-bench")
    arguments.add_argument("--threads", type=int, default=2)
    return arguments


def literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {literal(item)}" for name, item in value.items()) + "}"
    if isinstance(value, str | Path) and not str(value).startswith("hparam_"):
        return "'" + str(value).replace("'", "''") + "'"
    return str(value)


@dataclass
class Outcome:
    seconds: float
    peak_mb: float
    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class Bowyer:
    binary: Path
    folder: Path
    threads: int

    def run(self, sql: str, vector_path: str = "") -> Outcome:
        """Times a whole process, start-up included."""
        flags = ["--quiet", "--format", "ndjson", "--threads", str(self.threads)]
        command = [str(self.binary), *flags, "--models", str(self.folder / "models"), "-c", sql]
        environment = os.environ | {"BOWYER_VECTOR_PATH": vector_path}
        with tempfile.NamedTemporaryFile("r") as usage:
            # A child's peak starts from its parent's size, so a small process must stand between.
            timed = ["/usr/bin/time", "-f", "%M", "-o", usage.name, *command]
            start = time.perf_counter()
            output = subprocess.run(timed, env=environment, check=True, stdout=subprocess.PIPE).stdout
            seconds = time.perf_counter() - start
            return Outcome(
                seconds, int(usage.read()) * 1024 / 1e6, [json.loads(x) for x in output.splitlines()]
            )

    @staticmethod
    def create(file: Path, options: dict[str, Any]) -> str:
        """The statement that makes the model `m`."""
        listed = ", ".join(f"{name} = {literal(value)}" for name, value in options.items())
        return f"CREATE OR REPLACE MODEL m OPTIONS ({listed}) AS SELECT * FROM {literal(file)}"

    def train(self, file: Path, options: dict[str, Any], vector_path: str = "") -> Outcome:
        return self.run(self.create(file, options), vector_path)

    def loss(self, file: Path) -> float:
        """The first metric of the model `m`."""
        return float(self.run(f"EVALUATE MODEL m ON SELECT * FROM {literal(file)}").rows[0]["value"])
