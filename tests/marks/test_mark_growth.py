"""Growth per mark; and that marks change nothing else, and take bounded room."""

import sys

import pytest

from folding import assert_folding_changes_nothing
from marking import MODULE, run_job
from tracing import EXAMPLES, alarms, assert_culprit, only_alarm

EXAMPLE = EXAMPLES / "marked_epochs.py"


def rates(finding):
    return {rate["per"]: rate["amount"] for rate in finding["growth_per"]}


def test_the_example(tracer, tmp_path):
    result = tracer.trace(sys.executable, EXAMPLE, env=MODULE)
    assert "It grew by about 3 fds per epoch." in result.stderr
    assert "It happened in eval, after epoch 41." in result.stderr
    finding = only_alarm(assert_folding_changes_nothing(tracer), "fd-exhaustion", "leak")
    assert_culprit(finding["holders"][0]["site"], EXAMPLE)
    assert finding["growth_per"] == [
        {"per": "epoch", "resource": "fd", "unit": "count", "amount": pytest.approx(3, rel=0.01)}
    ]
    assert tracer.gputrace("pack", "--output", tmp_path / "run.gtpack").returncode == 0
    assert alarms(tracer.report("report", tmp_path / "run.gtpack")) == [finding]


def test_by_the_rarest_series_and_the_most_frequent(tracer):
    body = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for epoch in range(20):
            mark(f"epoch {epoch}")
            for step in range(200):
                with scope("step"):
                    if step % 40 == 0: keep(); time.sleep(0.01)
    """
    run_job(tracer, body)
    (finding,) = alarms(assert_folding_changes_nothing(tracer))
    assert rates(finding) == pytest.approx({"epoch": 5, "step": 1 / 40}, rel=0.03)


@pytest.mark.recorded
def test_a_worker_grows_by_its_parents_marks(tracer):
    body = """
        (told, tell), (heard, answer) = os.pipe(), os.pipe()
        if os.fork() == 0:
            resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
            while os.read(told, 1):
                time.sleep(0.005)
                keep(2)
                os.write(answer, b"x")
        os.close(answer)
        for step in range(100):
            mark(f"step {step}")
            os.write(tell, b"x")
            if not os.read(heard, 1): sys.exit(1)
    """
    run_job(tracer, body)
    finding = only_alarm(tracer.report(), "fd-exhaustion", "leak")
    assert "It grew by about 2 fds per step." in finding["evidence"]


@pytest.mark.recorded
def test_mapped_memory_is_told_in_bytes(tracer):
    body = """
        import mmap
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        for step in range(1000):
            mark(f"step {step}")
            kept.append(mmap.mmap(-1, 8 << 20))
            time.sleep(0.002)
    """
    run_job(tracer, body)
    finding = only_alarm(tracer.report(), "limit", "address-space")
    assert "It grew by about 8 MiB per step." in finding["evidence"]


@pytest.mark.recorded
def test_the_heap(tracer):
    body = """
        for step in range(300):
            mark(f"step {step}")
            kept.append(b"x" * (1 << 20))
            time.sleep(0.02)
    """
    run_job(tracer, body, 0)
    (finding,) = tracer.report()["findings"]
    assert (finding["cause"], rates(finding)) == ("heap", pytest.approx({"step": 1 << 20}, rel=0.2))


@pytest.mark.recorded
@pytest.mark.parametrize(
    "loop",
    [
        # The marks were over before most of the growth.
        'for i in range(200): i < 20 and mark(f"warm-up {i}"); keep(); time.sleep(0.002)',
        # Nearly all came in one step.
        'for i in range(200): mark(f"step {i}"); keep(200 if i == 9 else i % 10 == 0)',
    ],
    ids=["early", "one-step"],
)
def test_marks_that_do_not_explain_the_growth_give_no_rate(tracer, loop):
    run_job(tracer, f"{loop}\nfail()")
    (finding,) = alarms(tracer.report())
    assert finding["growth_per"] == []


def test_findings_are_the_same_without_marks(tracer, tmp_path):
    # The same job, whose module does nothing.
    (tmp_path / "gputrace.py").write_text(
        "import contextlib\n"
        "def mark(name): pass\n"
        "class scope(contextlib.ContextDecorator, contextlib.nullcontext): pass\n"
    )
    told = []
    for env in (MODULE, {"PYTHONPATH": tmp_path}):
        tracer.trace(sys.executable, EXAMPLE, env=env)
        report = tracer.report()
        told.append(
            [
                (f["kind"], f["cause"], f["severity"], f["advice"], f["failure"]["site"])
                + tuple((holder["count"], holder["site"]) for holder in f["holders"])
                for f in report["findings"]
            ]
        )
        assert (report["findings"][0]["phase"] is None) == (env is not MODULE)
    assert told[0] == told[1]


@pytest.mark.parametrize(
    "turn",
    [
        'mark(f"step {i}")',
        'scope("never ended").__enter__()',
        'mark("".join(chr(97 + int(digit)) for digit in str(i)) + "x" * 100)',
    ],
)
def test_the_checkpoint_does_not_grow_with_the_marks(tracer, turn):
    run_job(tracer, f"for i in range(50_000): {turn}", 0)
    assert tracer.gputrace("fold", "--ended").returncode == 0
    # Each of the 50,000 would take more than 10 bytes.
    assert sum(record.get("bytes", 0) for record in tracer.records()) < 150_000
    assert tracer.report()["findings"] == []


def test_a_small_budget_keeps_the_phase_and_the_rate(tracer):
    body = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for step in range(10**6):
            mark(f"step {step}")
            if step % 5000 == 0:
                time.sleep(0.05)
                print(step, flush=True)
                with scope("save"): keep()
    """
    last = run_job(tracer, body, env={"GPUTRACE_MAX_SIZE": "4M"}).stdout.split()[-1]
    report = tracer.report()
    finding = only_alarm(report, "fd-exhaustion", "leak")
    assert report["folded"]
    assert finding["phase"]["text"] == f"in save, after step {last}"
    assert "It grew by about 1 fd per save, or 1 fd every 5,000 steps." in finding["evidence"]
