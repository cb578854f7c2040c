"""The card by role, against what PyTorch's own objects give."""

import itertools
import json
from pathlib import Path

import pytest

from folding import assert_folding_changes_nothing

TRAINING = Path(__file__).parent / "programs" / "torch_training.py"
ROLES = ("parameters", "gradients", "optimizer")
TWO_RANKS = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"]


def variants(*models):
    return [
        f"{model} --optimizer {optimizer}{autocast}"
        for model, optimizer, autocast in itertools.product(
            models, ["sgd", "adamw"], ["", " --autocast"]
        )
    ]


def train(node, python, arguments, *launcher, status=1, **more):
    """Returns PyTorch's figures, and the first card."""
    output = node.trace(python, *launcher, TRAINING, *arguments.split(), status=status, **more)
    cards = node.tracer.report("oom")["cards"]
    return json.loads(output.splitlines()[-1]), min(cards, key=lambda card: card["device"])


def assert_exact(node, python, arguments, *launcher, **more):
    surveyed = f"{arguments} --surveyed {node.tracer.command}"
    truth, card = train(node, python, surveyed, *launcher, **more)
    assert {role: card["roles"][role] for role in ROLES} == {role: truth[role] for role in ROLES}
    assert sum(card["roles"].values()) == truth["allocated"]
    return card


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(arguments, marks=() if index == 7 else pytest.mark.full)
        for index, arguments in enumerate(variants("mlp --width 1500", "conv"))
    ],
)
def test_to_the_byte(node, torch_python, arguments):
    assert_exact(node, torch_python, arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        *variants("llama --width 512"),
        "llama --loop trainer",
        "gpt --loop lightning",
        "llama --checkpointing",
    ],
)
def test_to_the_byte_under_frameworks(node, models_python, arguments):
    assert_exact(node, models_python, arguments)


@pytest.mark.full
@pytest.mark.parametrize("parallel", ["ddp", "fsdp", "fsdp1"])
def test_to_the_byte_on_two_ranks(node, torch_python, isolated, parallel):
    arguments = f"gpt --parallel {parallel}"
    card = assert_exact(
        node, torch_python, arguments, *TWO_RANKS, options="--devices 2", prefix=isolated
    )
    if parallel == "ddp":
        assert card["roles"]["communication"] >= card["roles"]["gradients"]


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(arguments, marks=() if index == 3 else pytest.mark.full)
        for index, arguments in enumerate(variants("gpt", "conv"))
    ],
)
def test_without_a_survey_they_are_off_by_rounding_and_buffers(node, torch_python, arguments):
    truth, card = train(
        node, torch_python, f"{arguments} --refusal", env={"GPUTRACE_MONITOR": "off"}
    )
    for role in ROLES:
        assert truth[role] <= card["roles"][role] <= truth[role] * 1.1, role


def test_a_healthy_job_at_its_peak(node, torch_python):
    truth, card = train(node, torch_python, "gpt --batch 8 --length 512 --layers 8", status=0)
    assert node.tracer.report()["findings"] == []
    assert card["moment"] == "peak" and sum(card["roles"].values()) == truth["peak"]
    assert card["roles"]["kept"] == 0 and card["roles"]["activations"] > 0.8 * truth["peak"]
    assert sum(module["bytes"] for module in card["modules"]) == card["roles"]["activations"]
    assert card["modules"][0]["module"] == "blocks.*.attention"
    assert {"blocks.*.mlp", "the backward pass"} <= {module["module"] for module in card["modules"]}
    rows = node.rows(card)
    assert card["headroom"] == rows["free", ""] + rows["pytorch", "idle"]
    text = node.tracer.gputrace("oom").stdout
    assert "optimizer state" in text and "in blocks.*.attention" in text and "Headroom: " in text

    # Their names come from source lines, which a pack has to bring along.
    pack = node.tracer.folder.parent / "run.gtpack"
    assert node.tracer.gputrace("pack", "--output", pack).returncode == 0
    hide = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs tmpfs "$0" && exec "$@"',
    ]
    elsewhere = node.tracer.call(
        [*hide, TRAINING.parent, node.tracer.command, "oom", "--format", "json", pack]
    )
    assert json.loads(elsewhere.stdout)["cards"][0]["modules"] == card["modules"]
    assert_folding_changes_nothing(node.tracer, shares=[0.9])


def test_llamas_modules(node, models_python):
    _, card = train(node, models_python, "llama --batch 8 --length 1024", status=0)
    names = [module["module"] for module in card["modules"]]
    assert names[0] == "model.layers.*.self_attn" and "model.layers.*.mlp" in names
