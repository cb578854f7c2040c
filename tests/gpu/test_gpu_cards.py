"""Who is blamed for a card: neighbours under each of NVML's ways, leaks, and other CUDA errors."""

import shutil
import sys
from pathlib import Path

import pytest

from tracing import alarms, assert_culprit, only_alarm

PROGRAMS = Path(__file__).resolve().parent / "programs"
USERS = PROGRAMS / "card_users.py"
MIB = 1 << 20
GIB = 1 << 30
CONTEXT = 256 * MIB
NEIGHBOURS = ("other-processes", "")
NOT_TRACED = ("not-traced", "")

every_way = pytest.mark.parametrize("way", ["own", "host", "none"])


@pytest.fixture
def run(node):
    def trace(*arguments, status=1, **more):
        node.trace(sys.executable, USERS, *arguments, status=status, **more)
        return node.tracer.report()

    return trace


def only_oom(report):
    (finding,) = alarms(report)
    assert (finding["kind"], finding["severity"]) == ("gpu-oom", "error")
    return finding


@every_way
def test_neighbour_that_came_first_is_blamed(run, node, way):
    finding = only_oom(run("early_neighbour", 10240, options=f"--nvml-pids {way}"))
    assert finding["cause"] == "other-process"
    rows = node.rows(finding["card"])
    assert (rows[NEIGHBOURS], rows[NOT_TRACED]) == (10 * GIB + CONTEXT, CONTEXT)


@every_way
def test_late_neighbour_that_clearly_exceeds_ours_is_blamed(run, node, way):
    finding = only_oom(run("late_neighbour", 13312, options=f"--nvml-pids {way}"))
    assert finding["cause"] == "other-process"
    assert 11 * GIB < node.rows(finding["card"])[NEIGHBOURS] <= 13 * GIB + CONTEXT


@every_way
def test_small_late_neighbour_is_not_the_cause(run, node, way):
    finding = only_oom(run("late_neighbour", 256, options=f"--nvml-pids {way}"))
    assert finding["cause"] == "live-memory"
    rows = node.rows(finding["card"])
    # Without pids, it cannot be told from the costs of our own context.
    assert rows.get(NEIGHBOURS, 0) == (256 * MIB + CONTEXT if way == "own" else 0)


@every_way
def test_departed_neighbour_is_not_blamed(run, node, way):
    finding = only_oom(run("departed_neighbour", 10240, options=f"--nvml-pids {way}"))
    assert finding["cause"] == "live-memory"
    assert_culprit(finding["holders"][0]["site"], USERS, "FILLS")
    assert NEIGHBOURS not in node.rows(finding["card"])


@every_way
def test_our_own_hidden_costs_are_no_neighbour(run, node, way):
    finding = only_oom(run("fill", options=f"--nvml-pids {way} --context-cost 3G --reserved 500M"))
    rows = node.rows(finding["card"])
    assert finding["cause"] == "live-memory"
    assert rows[NOT_TRACED] == 3 * GIB and NEIGHBOURS not in rows


@every_way
def test_neighbour_in_another_container_is_blamed(run, node, way):
    """NVML leaves it out of the list, even where it gives our own pids."""
    finding = only_oom(run("fill", options=f"--nvml-pids {way} --foreign 6G"))
    rows = node.rows(finding["card"])
    assert finding["cause"] == "other-process"
    assert (rows[NEIGHBOURS], rows[NOT_TRACED]) == (6 * GIB, CONTEXT)


@pytest.mark.parametrize(("mib", "cause"), [(10240, "other-process"), (17000, "oversized-request")])
def test_large_request_is_blamed_only_if_it_could_not_fit_alone(run, mib, cause):
    assert only_oom(run("asks_once", mib, options="--foreign 7G"))["cause"] == cause


def test_small_neighbour_does_not_excuse_a_job_that_fills_the_card(run):
    finding = only_alarm(run("fill", options="--foreign 2G"), "gpu-oom", "live-memory")
    assert_culprit(finding["holders"][0]["site"], USERS, "FILLS")


@every_way
def test_contexts_of_our_own_ranks_are_no_neighbour(run, node, way):
    options = f"--nvml-pids {way} --devices 8 --memory 4G --context-cost 550M"
    finding = only_alarm(run("ranks", 8, options=options), "gpu-oom", "stray-ranks")
    assert finding["ranks"] == [1, 2, 3, 4, 5, 6, 7]
    assert_culprit(finding["holders"][0]["site"], USERS, "TOUCHES")
    row = ("other-ranks", "") if way == "own" else NOT_TRACED
    assert node.rows(finding["card"]) == {row: 7 * 550 * MIB, ("free", ""): 4 * GIB - 7 * 550 * MIB}


def test_ranks_may_share_the_only_card(run):
    assert run("ranks", 3, status=0)["findings"] == []


def test_card_is_identified_by_uuid(run, node):
    options = "--devices 3 --memory 4G,8G,16G --foreign 0,0,9G"
    finding = only_oom(run("second_card", options=options, env={"CUDA_VISIBLE_DEVICES": "2,0"}))
    card = finding["card"]
    assert (card["uuid"], card["capacity"]) == (node.refusals()[0]["devices"][0]["uuid"], 4 * GIB)
    assert finding["cause"] == "live-memory" and NEIGHBOURS not in node.rows(card)


@pytest.mark.parametrize("rule", ["nvmlInit:1:hang", "nvmlDeviceGetMemoryInfo:1+:hang"])
def test_hanging_nvml_leaves_the_job_unharmed(node, rule):
    assert node.trace(sys.executable, USERS, "works", options=f"--fail {rule}") == "done\n"
    report = node.tracer.report()
    assert report["findings"] == []
    assert any("NVML" in gap for gap in report["gaps"])


def test_failure_is_explained_without_nvml(run, node):
    finding = only_oom(run("fill", options="--fail nvmlInit:1:hang"))
    assert finding["cause"] == "live-memory"
    assert node.rows(finding["card"])[NOT_TRACED] == CONTEXT


def test_failure_is_explained_without_a_monitor(run, node):
    report = run("fill", mode="preload", env={"GPUTRACE_MONITOR": "0"})
    finding = only_oom(report)
    assert finding["cause"] == "live-memory"
    assert_culprit(finding["holders"][0]["site"], USERS, "FILLS")
    assert node.rows(finding["card"])[NOT_TRACED] == CONTEXT
    assert any("monitor" in gap for gap in report["gaps"])


def test_each_route_counts_once(run, node):
    rows = node.rows(only_oom(run("every_route"))["card"])
    (truth,) = node.refusals()[0]["devices"][0]["processes"]
    allocated = sum(size for (_, part), size in rows.items() if part == "allocated")
    assert (allocated, rows[NOT_TRACED]) == (truth["allocated"], truth["hidden"])


def test_idle_pool_of_the_driver(run, node):
    finding = only_alarm(run("idle_pool"), "gpu-oom", "idle-cache")
    assert node.rows(finding["card"])["driver-pool", "idle"] == 12 * GIB
    assert "cudaMemPoolTrimTo" in " ".join(finding["advice"])


@pytest.mark.parametrize(
    ("path", "owner"),
    [
        ("libcublas.so.13", "cublas"),
        ("site-packages/cupy_backends/runtime.so", "cupy"),
        ("site-packages/jax_plugins/xla_cuda_plugin.so", "xla"),
        ("site-packages/faiss/swig.so", "faiss"),
    ],
)
def test_library_is_named_by_its_module(run, node, tmp_path, path, owner):
    """A copy of the simulated cuBLAS stands for each: it reaches the driver as they do."""
    library = tmp_path / path
    library.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(node.build_dir / "simulator/libcublas.so.13", library)
    report = run("library_first", library, options="--cublas-memory 12G")
    finding = only_alarm(report, "gpu-oom", "other-library")
    assert node.rows(finding["card"])[owner, "allocated"] == 12 * GIB
    assert finding["holders"][0]["owner"] == owner
    assert_culprit(finding["holders"][0]["site"], USERS, "LOADS")


def test_pinned_memory_that_piles_up(run):
    finding = only_alarm(run("pins", options="--pinned-limit 4G"), "gpu-oom", "host-side")
    top = finding["holders"][0]
    assert (top["resource"], top["bytes"]) == ("pinned-memory", 4 * GIB)
    assert_culprit(top["site"], USERS, "PINS")


@pytest.mark.recorded
def test_leaks(run):
    # A monitor that sampled it often enough would tell of the pinned memory as the host's growth.
    found = alarms(run("leaks", status=0, env={"GPUTRACE_MONITOR": "off"}))
    assert {(f["kind"], f["cause"], f["severity"]) for f in found} == {
        ("leak", "growing", "warning")
    }
    tops = [finding["holders"][0] for finding in found]
    assert sorted(top["resource"] for top in tops) == [
        "cuda-event",
        "cuda-stream",
        "gpu-memory",
        "pinned-memory",
    ]
    for top in tops:
        assert top["count"] == 300
        assert_culprit(top["site"], USERS, f"LEAKS {top['resource']}")


@pytest.mark.recorded
def test_pools_and_bounded_caches_are_no_leaks(run):
    assert run("looks_like_a_leak", status=0)["findings"] == []


@pytest.mark.recorded
def test_tensor_leak_is_one_finding(node, torch_python):
    node.trace(torch_python, PROGRAMS / "torch_growth.py", "leaks")
    top = only_alarm(node.tracer.report(), "leak", "growing", "warning")["holders"][0]
    assert (top["resource"], top["count"], top["bytes"]) == ("tensor", 400, 1600 * MIB)
    assert_culprit(top["site"], PROGRAMS / "torch_growth.py")


@pytest.mark.recorded
def test_bounded_history_of_tensors_is_no_leak(node, torch_python):
    node.trace(torch_python, PROGRAMS / "torch_growth.py", "bounded")
    assert node.tracer.report()["findings"] == []


def test_illegal_address_is_one_finding(run):
    report = run("synchronises", options="--fail cuCtxSynchronize:3+:700,cuMemAlloc:1+:700")
    finding = only_alarm(report, "api-error", "cuda")
    assert "ILLEGAL_ADDRESS" in finding["failure"]["error"]
    assert_culprit(finding["failure"]["site"], USERS, "WAITS")
    assert "CUDA_LAUNCH_BLOCKING" in " ".join(finding["advice"])


def test_exclusive_compute_mode(run, tracer):
    finding = only_alarm(
        run("second_context", options="--compute-mode exclusive"), "api-error", "cuda"
    )
    assert_culprit(finding["failure"]["site"], USERS, "SHUT OUT")
    assert "exclusive mode" in tracer.gputrace("report").stdout


def test_job_that_falls_back_to_the_cpu_is_quiet(run):
    assert alarms(run("falls_back_to_cpu", 0, status=0, options="--fail cuInit:1+:100")) == []
