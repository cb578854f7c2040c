"""A job that confines itself is not killed for the tracer's system calls."""

import pytest

STOPPED = "recording stopped at its seccomp filter"


@pytest.mark.parametrize("start", ["", "dormant"])
@pytest.mark.parametrize(
    ("how", "forbidden"),
    [("prctl", "tracer"), ("seccomp", "kill"), ("prctl", "trap"), ("prctl", "strict")],
)
def test_recording_ends_before_a_filter_that_forbids_it(jobs, how, forbidden, start):
    result = jobs.traced("confines_itself", how, forbidden, GPUTRACE_START=start)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    if not start:
        assert "seccomp filter" in result.stderr
        assert any(STOPPED in gap for gap in jobs.gaps())


@pytest.mark.parametrize("forbidden", ["unrelated", "in-vfork-child"])
def test_recording_goes_on_under_another(jobs, forbidden):
    assert jobs.unchanged("confines_itself", "seccomp", forbidden) == "done\n"
    assert jobs.calls()["open"] > 20_000
    assert "echo" in [process["command"][0] for process in jobs.tracer.report()["processes"]]
    assert not any(STOPPED in gap for gap in jobs.gaps())
