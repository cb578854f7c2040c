"""Checks that compare a trace with what the job's libraries and NVML say, and the cost of tracing.

Each takes a Runner, and returns what it saw or raises Fault.
"""

import json
import statistics
from pathlib import Path

JOBS = Path(__file__).resolve().parent / "jobs"
TRAINING = JOBS / "torch_training.py"
MIB = 1 << 20
# What a library's own figure leaves out: the driver's rounding, and its small blocks.
LIBRARY_SLACK = 64 * MIB
OVERHEAD_PAIRS = 3


class Fault(Exception):
    pass


class Unchecked(Exception):
    """This machine lacks what the check needs."""


def require(holds, message):
    if not holds:
        raise Fault(message)


def figures_of(runner, *job, traced=True):
    runner.run(*job, traced=traced)
    lines = [line for line in runner.output().splitlines() if line.startswith("{")]
    require(lines, "the job failed: " + "".join(runner.output().splitlines()[-1:]))
    return json.loads(lines[-1])


def card_of(runner):
    report = runner.report("oom")
    require(report["cards"], "the trace has no card")
    rows = {(row["owner"], row["part"]): row["bytes"] for row in report["cards"][0]["rows"]}
    return report["cards"][0], rows


def ledger(runner):
    """The cache as torch.cuda.memory_stats() has it, and the whole card as NVML does."""
    truth = figures_of(runner, TRAINING, "gpt", "--surveyed", runner.gputrace)
    card, rows = card_of(runner)
    live = rows.get(("pytorch", "live"), 0)
    ours = {"allocated": live, "reserved": live + rows.get(("pytorch", "idle"), 0)}
    ours.update({role: card["roles"][role] for role in ("parameters", "gradients", "optimizer")})
    wrong = [f"{key} {ours[key]}, not {truth[key]}" for key in ours if ours[key] != truth[key]]
    require(not wrong, "; ".join(wrong))
    readings = [record for record in runner.records() if record["type"] == "gpu-card"]
    readings = [r for r in readings if r["uuid"] == card["uuid"][4:].replace("-", "")]
    require(readings, "NVML was never read")
    apart = abs(readings[-1]["free_bytes"] - rows["free", ""])
    require(apart <= LIBRARY_SLACK, f"NVML's free memory is {apart // MIB} MiB from the table's")
    return f"roles and cache to the byte; {rows.get(('not-traced', ''), 0) // MIB} MiB not traced"


def healthy(runner, *options):
    truth = figures_of(runner, TRAINING, "gpt", *options)
    alarms = [f["summary"] for f in runner.report()["findings"] if f["severity"] != "note"]
    require(not alarms, "false alarm: " + "; ".join(alarms))
    rows = runner.report("oom")["resources"]
    peak = max(row["peak_bytes"] for row in rows if row["resource"] == "tensor")
    # torch.compile resets PyTorch's own peak as it tunes kernels.
    agrees = peak >= truth["peak"] if "--compile" in options else peak == truth["peak"]
    require(agrees, f"the peak is {peak}, not {truth['peak']}")
    return "no warning, and the peak agrees"


def other_library(runner, module, owner):
    if runner.run("-c", f"import {module}", traced=False) != 0:
        raise Unchecked(f"{module} is not installed")
    if module == "jax" and runner.run("-c", "import jax; jax.devices('gpu')", traced=False) != 0:
        raise Unchecked("this JAX has no GPU")
    truth = figures_of(runner, JOBS / "other_library.py", module)["reserved"]
    ours = card_of(runner)[1].get((owner, "allocated"), 0)
    require(abs(ours - truth) <= LIBRARY_SLACK, f"{owner} has {ours}, not {truth}")
    return f"{ours // MIB} MiB, as it says"


def overhead(runner):
    """A figure, which fails no check."""
    job = [
        TRAINING,
        *"gpt --layers 12 --width 768 --batch 8 --length 256 --autocast --steps 60".split(),
    ]
    ratios = []
    for pair in range(OVERHEAD_PAIRS):
        order = (False, True) if pair % 2 else (True, False)
        seconds = {traced: figures_of(runner, *job, traced=traced)["seconds"] for traced in order}
        ratios.append(seconds[True] / seconds[False])
    spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
    return f"a transformer's step takes {statistics.median(ratios):.3f} times as long ({spread})"


AGREEMENTS = {
    "ledger": ledger,
    "cuda_graphs": lambda runner: healthy(runner, "--graph"),
    "torch_compile": lambda runner: healthy(runner, "--compile", "--layers", "1"),
    "jax": lambda runner: other_library(runner, "jax", "xla"),
    "cupy": lambda runner: other_library(runner, "cupy", "cupy"),
    "overhead": overhead,
}
