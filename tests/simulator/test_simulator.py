"""The simulated GPU itself, with no tracer. The programs that run on it hold the assertions."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
SCENARIOS = [sys.executable, HERE / "programs" / "scenarios.py"]


@pytest.fixture
def simulate(build_dir, tmp_path):
    def run(*arguments, prefix=(), status=0, **variables):
        ours = ("GPUSIM_", "CUDA_", "NCCL_", "PYTORCH_")
        inherited = {name: text for name, text in os.environ.items() if not name.startswith(ours)}
        result = subprocess.run(
            [*prefix, HERE / "run", "--build", build_dir, *arguments],
            env=inherited | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        ("look_ups", ""),
        ("context_owns_its_memory", ""),
        ("pool_reserves_chunks", ""),
        ("virtual_memory_outlives_its_handle", ""),
        ("shared_memory_counts_once", ""),
        ("killed_neighbour_frees_the_card", "--memory 1G"),
        ("exclusive_card_takes_one_process", "--compute-mode exclusive"),
        ("pinning_has_a_limit", "--pinned-limit 4M"),
        ("second_allocation_fails", "--fail cuMemAlloc:2:700,1/cuMemAlloc:1+:2"),
        ("nvml_hangs", "--fail nvmlInit:1:hang"),
        ("nccl_needs_device_memory", "--memory 1G"),
        ("mismatch_hangs_until_abort", "--devices 2 --nccl-shm 0"),
    ],
)
def test_scenario(simulate, scenario, options):
    assert simulate(*options.split(), *SCENARIOS, scenario, RANK="0").stderr == ""


@pytest.mark.parametrize("way", ["own", "host", "none"])
def test_nvml(simulate, way):
    options = ["--devices", "2", "--memory", "1G,2G", "--nvml-pids", way]
    simulate(*options, *SCENARIOS, "nvml_sees_the_visible_card", way, CUDA_VISIBLE_DEVICES="1")


@pytest.mark.parametrize("route", ["symbol", "look-up"])
def test_unimplemented_function_aborts(simulate, route):
    result = simulate(*SCENARIOS, "calls_unimplemented", route, status=-signal.SIGABRT)
    assert "cuMulticastCreate" in result.stderr


def test_bad_settings_are_refused(simulate):
    assert "--memroy" in simulate("--memroy", "1G", "true", status=2).stderr
    result = simulate("--memory", "1GB", "gpusim-truth", status=-signal.SIGABRT)
    assert "GPUSIM_MEMORY" in result.stderr


def test_run_keeps_preloads_first_and_removes_its_state(simulate):
    script = 'echo "$LD_PRELOAD"; echo "$GPUSIM_STATE"; gpusim-truth >&2; exit 7'
    result = simulate("sh", "-c", script, status=7, LD_PRELOAD="libm.so.6")
    preload, state = result.stdout.splitlines()
    assert preload.startswith("libm.so.6:") and "libcuda.so" not in preload
    deadline = time.monotonic() + 60
    while os.path.exists(state):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    "allocator",
    [
        "backend:native",
        # gpu/test_gpu_accounting.py runs on these too.
        pytest.param("expandable_segments:True", marks=pytest.mark.full),
        pytest.param("backend:cudaMallocAsync", marks=pytest.mark.full),
    ],
)
def test_pytorch(simulate, torch_python, allocator):
    program = HERE / "programs" / "torch_one_gpu.py"
    simulate("--memory", "80G", torch_python, program, PYTORCH_ALLOC_CONF=allocator)


@pytest.mark.full
def test_torchrun(simulate, torch_python, isolated):
    torchrun = [torch_python, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    program = HERE / "programs" / "torch_two_ranks.py"
    simulate("--devices", "2", *torchrun, "--nproc-per-node=2", program, prefix=isolated)
