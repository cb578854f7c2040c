"""What real jobs tell a report of their end and their settings."""

import signal

import pytest


@pytest.mark.parametrize(
    ("command", "status", "lead"),
    [
        ("exit 3", 3, "exited with status 3"),
        ("kill -TERM $$", -signal.SIGTERM, "was killed by SIGTERM"),
        ("ulimit -c 0; sh -c 'kill -SEGV $$'; exit $?", 139, "was killed by SIGSEGV"),
    ],
)
def test_run_leads_with_the_end_of_a_job_that_failed(tracer, command, status, lead):
    result = tracer.trace("sh", "-c", command)
    assert result.returncode == status
    report = " ".join(result.stderr.partition("The job failed: sh (pid ")[2].split())
    assert report.partition(") ")[2].startswith(lead)
    assert "nothing ran out" not in report


def test_only_variables_that_a_report_may_advise_are_recorded(job, tracer):
    job.python(
        """
        os.environ["NCCL_DEBUG"] = "INFO"
        os.environ["API_TOKEN"] = "secret"
        assert libc.setenv(b"NCCL_DEBUG", b"WARN", 0) == 0
        assert libc.setenv(None, b"", 0) == -1
        entry = b"CUDA_LAUNCH_BLOCKING=1"
        libc.putenv(entry)
        del os.environ["NCCL_DEBUG"]
        os.environ["CUDA_MODULE_LOADING"] = "LAZY"
        os.environ["MALLOC_CONF"] = "background_thread:true,prof_prefix:xK9fQ2mZ7vB4nL8w"
        assert subprocess.getoutput("echo $NCCL_DEBUG $CUDA_LAUNCH_BLOCKING") == "1"
        """
    )
    changes = [(r["name"], r["value"]) for r in tracer.records() if r["type"] == "variable"]
    assert changes == [
        ("NCCL_DEBUG", "INFO"),
        ("CUDA_LAUNCH_BLOCKING", "1"),
        ("NCCL_DEBUG", ""),
        ("CUDA_MODULE_LOADING", "LAZY"),
        ("MALLOC_CONF", "background_thread:true,prof_prefix:***"),
    ]
