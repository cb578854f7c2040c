"""Each verdict on real PyTorch, and the same job with the advised change, which then finishes."""

import json
import re
from pathlib import Path

import pytest

from tracing import alarms, only_alarm

PROGRAMS = Path(__file__).parent / "programs"
FAULTS, TRAINING = PROGRAMS / "torch_faults.py", PROGRAMS / "torch_training.py"
MIB = 1 << 20
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1"]


def surely(attempt, is_informed):
    """A job waits two seconds for a look, which on a busy machine may not be enough."""
    for _ in range(10):
        if is_informed(finding := attempt()):
            break
    return finding


def fail(node, python, *job, options, cause="live-memory", **more):
    node.trace(python, *job, options=options, status=1, **more)
    return only_alarm(node.tracer.report(), "gpu-oom", cause)


def cure(node, python, *job, options, **more):
    output = node.trace(python, *job, options=options, **more)
    assert [f for f in alarms(node.tracer.report()) if f["kind"] != "host-growth"] == []
    return output


def has_keeper(finding):
    return finding["holders"][0]["kept_by"]


def has_weighed_tensors(finding):
    return any("The tensors in it take" in line for line in finding["evidence"])


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("name", "rate", "keeper", "how", "advice"),
    [
        ("hooks", 32, "seen", "direct", "Move each to the CPU"),
        full("graph", 32, "total", "graph", r"x\.item\(\)"),
        full("views", 32, "firsts", "view", r"x\.clone\(\)"),
        full("one_input", 32, "results", "direct", "clear `results`"),
        full("exceptions", 32, "skipped", "traceback", r"str\(error\)"),
        full("cycles", 64, "Rollout", "garbage", r"gc\.collect\(\)"),
        full("joined", 32, "result", "direct", "Move each piece to the CPU"),
        full("models", 128, "best", "direct", "Delete each model"),
        full("ipc", 128, "", "native", "CUDA IPC"),
    ],
)
def test_a_leak(node, torch_python, name, rate, keeper, how, advice):
    finding = surely(
        lambda: fail(node, torch_python, FAULTS, name, options="--memory 2G"), has_keeper
    )
    kept_by = has_keeper(finding)
    assert (finding["pattern"], kept_by["path"].split(".")[-1], kept_by["how"]) == (
        "leak",
        keeper,
        how,
    )
    assert finding["step"]["leak"] == pytest.approx(rate * MIB, rel=0.15)
    (only,) = finding["advice"]
    assert re.search(advice, only) and "batch" not in only
    cure(node, torch_python, FAULTS, name, "cured", options="--memory 2G")


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "cause", "advice", "options"),
    [
        ("one_expression", "live-memory", "smaller pieces", "--memory 2G"),
        ("streams", "idle-cache", "Make one stream", "--memory 2G"),
        ("leaked_streams", "handles", "Destroy each one", "--memory 2G"),
        ("pinned", "host-side", "Pin one buffer and slice it", "--pinned-limit 256M"),
    ],
)
def test_another_cause(node, torch_python, name, cause, advice, options):
    finding = surely(
        lambda: fail(node, torch_python, FAULTS, name, options=options, cause=cause),
        lambda finding: name != "pinned" or has_weighed_tensors(finding),
    )
    assert advice in finding["advice"][0]
    cure(node, torch_python, FAULTS, name, "cured", options=options)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "cause", "options"),
    [("fragments", "fragmentation", "--memory 2G"), ("pinned", "host-side", "--pinned-limit 256M")],
)
def test_a_setting(node, torch_python, name, cause, options):
    finding = surely(
        lambda: fail(node, torch_python, FAULTS, name, options=options, cause=cause),
        lambda finding: name != "pinned" or has_weighed_tensors(finding),
    )
    setting = dict(re.findall(r"(\w+ALLOC_CONF)=([\w:]+)", finding["advice"][0]))
    assert setting
    cure(node, torch_python, FAULTS, name, options=options, env=setting)


@pytest.mark.full
def test_ulimit_v(node, torch_python):
    job = {
        "options": "--memory 80G",
        "env": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    }
    limited = ["prlimit", f"--as={32 << 30}"]
    finding = fail(
        node, torch_python, FAULTS, "addresses", cause="address-space", prefix=limited, **job
    )
    assert "ulimit -v unlimited" in finding["advice"][0]
    cure(node, torch_python, FAULTS, "addresses", **job)


@pytest.mark.full
def test_a_thread_that_never_set_its_device(node, torch_python, isolated):
    job = [*TORCHRUN, "--nproc-per-node=2", FAULTS, "thread"]
    node.trace(torch_python, *job, options="--devices 2", prefix=isolated)
    finding = only_alarm(node.tracer.report(), "stray-context", "wrong-device", "warning")
    assert finding["ranks"] == [1] and "in that thread too" in finding["advice"][0]
    cure(node, torch_python, *job, "cured", options="--devices 2", prefix=isolated)


def changed(arguments, change):
    """The arguments of torch_training.py with the change, and how many ranks that takes."""
    batch = int(re.findall(r"--batch (\d+)", arguments)[-1])
    flags = {
        "fused-optimizer": "--optimizer fused",
        "smaller-batch": f"--batch {batch // change['parts']}",
        "checkpointing": "--checkpointing",
        "8-bit-optimizer": "--optimizer 8-bit",
        "bfloat16": "--bfloat16",
        "sharding": "--parallel fsdp",
        "no-grad": "--no-grad",
    }
    return f"{arguments} {flags[change['change']]}", change["parts"] if change[
        "change"
    ] == "sharding" else 1


def check_working_set(node, python, isolated, arguments, memory, role, offered):
    """Tries all that is offered, and the job as it is on a card with room."""
    options = f"--memory {memory} --devices 4"
    finding = surely(
        lambda: fail(node, python, TRAINING, *arguments.split(), options=options),
        lambda finding: len(finding["step"]["fits"]) >= len(offered),
    )
    step = finding["step"]
    assert (finding["pattern"], finding["holders"][0]["role"]) == ("working-set", role)
    assert [[change["change"] for change in fit["changes"]] for fit in step["fits"]] == offered
    assert len(finding["advice"]) == 1 and not step["at_least"]
    reached = {}
    for fit in step["fits"]:
        cured, ranks = arguments, 1
        for change in fit["changes"]:
            cured, more = changed(cured, change)
            ranks *= more
        launcher = [*TORCHRUN, f"--nproc-per-node={ranks}"] * (ranks > 1)
        output = cure(
            node, python, *launcher, TRAINING, *cured.split(), options=options, prefix=isolated
        )
        reached[cured] = fit["peak"] / json.loads(output.splitlines()[-1])["peak"]
    node.state = node.state.with_name("roomy")
    output = cure(node, python, TRAINING, *arguments.split(), options="--memory 200G")
    reached[arguments] = step["needs"] / json.loads(output.splitlines()[-1])["peak"]
    print(reached)
    assert reached == pytest.approx(dict.fromkeys(reached, 1), abs=0.15)


BATCH, CHECKPOINT, EIGHT_BIT = ["smaller-batch"], ["checkpointing"], ["8-bit-optimizer"]
HALF, SHARD = ["bfloat16"], ["sharding"]


@pytest.mark.parametrize(
    ("arguments", "memory", "role", "offered"),
    [
        ("gpt --batch 16 --length 1024 --layers 16", "6G", "activations", [BATCH, CHECKPOINT]),
        full(
            "gpt --batch 16 --length 1024 --layers 16 --autocast",
            "6G",
            "activations",
            [BATCH, CHECKPOINT],
        ),
        full(
            "gpt --batch 64 --length 128 --width 512 --layers 12",
            "4300M",
            "activations",
            [BATCH, CHECKPOINT, HALF],
        ),
        full(
            "gpt --batch 16 --length 1024 --layers 16 --optimizer none",
            "6G",
            "activations",
            [BATCH, ["no-grad"]],
        ),
        full("gpt --batch 1 --width 2048 --layers 12", "8G", "optimizer", [EIGHT_BIT, HALF, SHARD]),
        full(
            "gpt --batch 1 --width 2048 --layers 12",
            "11G",
            "optimizer",
            [["fused-optimizer"], EIGHT_BIT, HALF, SHARD],
        ),
        full(
            "gpt --batch 24 --length 512 --width 1024 --layers 12 --frozen",
            "8G",
            "activations",
            [BATCH, CHECKPOINT],
        ),
        full("mlp --batch 65536 --width 2048 --layers 24", "10G", "activations", [BATCH, HALF]),
    ],
)
def test_a_working_set(node, torch_python, isolated, arguments, memory, role, offered):
    check_working_set(node, torch_python, isolated, arguments, memory, role, offered)


@pytest.mark.parametrize(
    ("arguments", "memory", "role", "offered"),
    [
        (
            "llama --batch 16 --length 1024 --width 512 --layers 24",
            "8G",
            "activations",
            [BATCH, CHECKPOINT],
        ),
        ("llama --batch 1 --width 2048 --layers 12", "8G", "optimizer", [EIGHT_BIT, HALF, SHARD]),
    ],
)
def test_a_llamas_working_set(node, models_python, isolated, arguments, memory, role, offered):
    check_working_set(node, models_python, isolated, arguments, memory, role, offered)


@pytest.mark.full
def test_one_long_batch(node, torch_python):
    job = [TRAINING, *"gpt --batch 16 --length 256 --layers 8 --steps 20".split()]
    finding = fail(node, torch_python, *job, "--long-step", 15, options="--memory 4G")
    assert (finding["pattern"], finding["step"]["number"]) == ("working-set", 15)
    assert "times as large as in any of the 14 steps before" in " ".join(finding["evidence"])
    assert "Cut or skip" in finding["advice"][0]
    cure(node, torch_python, *job, options="--memory 4G")
