"""The commands of docs/recipes.md whose frameworks start ranks of their own."""

from pathlib import Path

import pytest

from tracing import alarms, assert_culprit, only_alarm

pytestmark = pytest.mark.full

JOB = Path(__file__).parent / "programs" / "launched.py"


@pytest.fixture
def accelerate(node, models_python, isolated):
    def launch(*arguments, status):
        launcher = [Path(models_python).with_name("accelerate"), "launch", "--multi_gpu"]
        job = [*launcher, "--num_processes=2", JOB, "accelerate", *arguments]
        node.trace(*job, options="--devices 2 --memory 1G", prefix=isolated, status=status)
        return node.tracer.report()

    return launch


def test_accelerate_launch(node, accelerate):
    assert alarms(accelerate(status=0)) == []
    assert sorted(card["device"] for card in node.tracer.report("oom")["cards"]) == [0, 1]


def test_a_leak_under_accelerate_launch(accelerate):
    holder = only_alarm(accelerate("leak", status=1), "gpu-oom", "live-memory")["holders"][0]
    assert_culprit(holder["site"], JOB)
    assert holder["kept_by"]["path"] == "history"


def test_the_ranks_that_lightning_starts(tracer, models_python, isolated):
    result = tracer.trace(models_python, JOB, "lightning", prefix=isolated)
    assert result.returncode == 0, result.stderr
    assert "2 processes traced" in result.stderr
    assert alarms(tracer.report()) == []
