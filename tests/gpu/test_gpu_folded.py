"""Jobs on the simulated GPU give the same reports once their traces are folded."""

import pytest
from test_nccl_examples import QUICK_WATCHDOG

from folding import assert_folding_changes_nothing
from tracing import EXAMPLES, only_alarm


@pytest.mark.full
def test_fragmentation(node, torch_python):
    node.trace(torch_python, EXAMPLES / "gpu/fragmentation.py", status=1)
    only_alarm(assert_folding_changes_nothing(node.tracer), "gpu-oom", "fragmentation")


@pytest.mark.full
def test_ranks_that_part_ways(node, torch_python, isolated):
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
    job = [torch_python, *launcher, EXAMPLES / "nccl/different_sizes.py"]
    node.trace(*job, options="--devices 2", status=1, prefix=isolated, env=QUICK_WATCHDOG)
    only_alarm(assert_folding_changes_nothing(node.tracer, [0.9]), "collective-mismatch", "count")
