"""Ranks on x86-64 and on aarch64 are one run.

Rank 1 is from a pack that this test made on the other processor: `scripts/systems` leaves one, and
`scripts/record -m "" THIS_FILE` replaces that of x86-64.
"""

import platform
import shutil
import sys
from pathlib import Path

from tracing import ROOT, only_alarm

PROGRAM = ROOT / "tests/gpu/programs/nccl_ranks.py"
PACKS = Path(__file__).parent / "packs"
OTHER = {"x86_64": "aarch64", "aarch64": "x86_64"}[platform.machine()]
# Both ranks, with the same unique id wherever they run.
LAUNCH = """
cp "$0" rank.py
for rank in 0 1; do
  GPUTRACE_DIR=rank-$rank RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=2 "$@" rank.py sizes . &
done
wait
"""


def test_the_rank_on_the_other_processor_breaks_step(
    tracer, build_dir, isolated, request, tmp_path
):
    (tmp_path / "world").write_bytes(bytes(range(128)))
    simulator = [ROOT / "tests/simulator/run", "--build", build_dir, "--devices", "2"]
    command = [
        *isolated,
        *simulator,
        "sh",
        "-c",
        LAUNCH,
        PROGRAM,
        tracer.command,
        "run",
        sys.executable,
    ]
    environment = tracer.environment(
        PYTHONPATH=ROOT / "tests/simulator/programs", GPUTRACE_RUN="job"
    )
    assert tracer.call(command, environment).returncode == 0
    own = tmp_path / f"{platform.machine()}.gtpack"
    assert tracer.gputrace("pack", "rank-1", "-o", own).returncode == 0
    if request.config.getoption("--record") or request.config.getoption("--throwaway-machine"):
        shutil.copy(own, PACKS if request.config.getoption("--record") else "/left")

    report = tracer.report("report", "rank-0", PACKS / f"{OTHER}.gtpack")
    finding = only_alarm(report, "collective-mismatch", "count")
    assert "collective 13" in finding["summary"]
    assert sorted(process["rank"] for process in report["processes"]) == [0, 1]
    same = only_alarm(tracer.report("report", "rank-0", own), "collective-mismatch", "count")
    assert sorted(finding["evidence"]) == sorted(same["evidence"])
