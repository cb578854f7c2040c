"""Reports count steps by an optimizer's rhythm, where the job marks none."""

import pytest
from jobs import prose

from tracing import only_alarm

TRAINING = """
    import torch
    model = torch.nn.Linear(1024, 1024)
    optimizer = torch.optim.Adam(model.parameters())
    limit_fds(200)
    logs = []
    while True:
        model(torch.ones(8, 1024)).sum().backward()
        {}
        logs += [open("/dev/null") for _ in range(3)]
"""


@pytest.mark.recorded
def test_a_leak_is_told_in_steps(job, torch_python):
    report = job.python(TRAINING.format("optimizer.step()"), python=torch_python, status=1)
    finding = only_alarm(report, "fd-exhaustion", "leak")
    (rate,) = finding["growth_per"]
    assert (rate["per"], rate["amount"]) == ("step", pytest.approx(3, rel=0.1))
    assert "It happened after about 66 steps." in prose(finding)


def test_a_loop_with_no_optimizer_has_no_steps(job):
    source = """
        limit_fds(200)
        logs = []
        while batch := bytes(4 * MIB):
            logs.append(open("/dev/null"))
    """
    (finding,) = job.python(source, status=1)["findings"]
    assert finding["growth_per"] == []
    assert "step" not in prose(finding)
