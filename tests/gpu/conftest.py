"""Traces jobs on the simulated GPU."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from tracing import ROOT, Tracer

SIMULATOR = ROOT / "tests" / "simulator"
PYTHON_PATH = f"{SIMULATOR}/programs:{ROOT}/tests/gpu/site"


@dataclass
class Node:
    """A machine with simulated cards, and the simulator's own record of what it refused."""

    tracer: Tracer
    build_dir: Path
    state: Path

    def trace(self, *job, options="", status=0, prefix=(), beside=(), env=None, mode="run"):
        """Returns the output. `prefix` runs outside the simulator, and `beside` on it, untraced."""
        simulator = [SIMULATOR / "run", "--build", self.build_dir, "--state", self.state]
        result = self.tracer.trace(
            *job,
            mode=mode,
            prefix=[*prefix, *simulator, *options.split(), *beside],
            env={"PYTHONPATH": PYTHON_PATH, **(env or {})},
        )
        assert result.returncode == status, result.stderr
        return result.stdout

    def refusals(self):
        lines = (self.state / "refusals.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    @staticmethod
    def rows(card):
        """A card's rows by owner and part, without the empty ones. They must sum to the card."""
        rows = {(row["owner"], row["part"]): row["bytes"] for row in card["rows"] if row["bytes"]}
        assert sum(rows.values()) == card["capacity"], card
        return rows


@pytest.fixture
def node(tracer, build_dir, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GPUSIM_", "CUDA_", "NCCL_", "PYTORCH_")):
            monkeypatch.delenv(name)
    return Node(tracer, build_dir, tmp_path / "node")
