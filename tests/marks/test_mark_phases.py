"""The phase that a report gives for a failure, before and after folding."""

import pytest

from folding import assert_folding_changes_nothing
from marking import run_job
from tracing import alarms

CASES = {
    "nested scopes": (
        """
        for epoch in range(4):
            mark(f"epoch {epoch}")
            with scope("train"): pass
        with scope("eval"), scope("metrics"): fail()
        """,
        "in eval > metrics, after epoch 3",
    ),
    "series that go on, and not those that are over": (
        """
        mark("data loaded")
        for step in range(500): mark(f"warm-up {step}")
        time.sleep(0.5)
        for epoch in range(3):
            mark(f"epoch {epoch}")
            for step in range(700): mark(f"step {step}/700")
            if epoch < 2: time.sleep(0.3)
        fail()
        """,
        "after epoch 2 and step 699/700",
    ),
    "a scope that has ended": (
        'mark("start")\nwith scope("load"): pass\nfail()',
        "after start and load",
    ),
    "an exception that left scopes": (
        """
        try:
            with scope("eval"), scope("metrics"): raise KeyError
        except KeyError: fail()
        """,
        "once an exception had left eval > metrics",
    ),
    "an exception that was got over": (
        """
        try:
            with scope("eval"): raise KeyError
        except KeyError: mark("epoch 1")
        fail()
        """,
        "after epoch 1",
    ),
    "another thread's scope": (
        """
        def prefetch():
            with scope("prefetch"): fail()
        with scope("train"):
            threading.Thread(target=prefetch).start()
            time.sleep(100)
        """,
        "in prefetch, during train",
    ),
    "a task that is suspended": (
        """
        import asyncio
        async def upload():
            with scope("upload"): await asyncio.sleep(100)
        async def brief():
            with scope("brief"): await asyncio.sleep(0)
        async def main():
            tasks = [asyncio.ensure_future(task()) for task in (brief, upload)]
            await tasks[0]
            scope("parse")(fail)()
        asyncio.run(main())
        """,
        "in parse, during upload",
    ),
    "a worker is where its parent has got to, not where it was forked": (
        """
        told, tell = os.pipe()
        mark("epoch 0")
        with scope("setup"): worker = os.fork()
        if worker == 0:
            os.read(told, 1)
            with scope("decode"): fail()
        for epoch in range(1, 1001): mark(f"epoch {epoch}")
        with scope("eval"):
            os.write(tell, b"x")
            os.wait()
        for epoch in range(1001, 3000): mark(f"epoch {epoch}")
        sys.exit(1)
        """,
        "in decode, during eval, after epoch 1000",
    ),
    "a failure long before the end": (
        """
        for step in range(5000):
            mark(f"step {step}")
            with scope(f"batch {step}"):
                if step == 777:
                    try: exhaust()
                    except OSError: pass
        os._exit(1)
        """,
        "in batch 777, after step 777",
    ),
    "among names that never repeat": (
        """
        with scope("serve"):
            for turn in range(2000):
                mark("the one" if turn == 1000 else "".join(chr(97 + int(c)) for c in str(turn)))
                if turn == 1000:
                    try: exhaust()
                    except OSError: pass
        os._exit(1)
        """,
        "in serve, after the one",
    ),
    "deep recursion": (
        """
        def descend(depth):
            with scope(f"level {depth}"): descend(depth + 1) if depth < 200 else fail()
        descend(1)
        """,
        "in level 1 > ... > level 199 > level 200",
    ),
    "marks that only came later": (
        'try: exhaust()\nexcept OSError: mark("late")\nos._exit(1)',
        None,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_phase(tracer, case):
    body, text = CASES[case]
    run_job(tracer, body)
    (finding,) = alarms(tracer.report())
    assert (finding["phase"] or {}).get("text") == text
    assert (f"It happened {text}." in finding["evidence"]) == (text is not None)
    for until in (["--until", finding["failure"]["time"]], []):
        assert tracer.gputrace("fold", "--ended", *until).returncode == 0
        assert alarms(tracer.report()) == [finding]


def test_the_parts_of_a_phase_survive_folding_and_packing(tracer, tmp_path):
    run_job(tracer, CASES["a worker is where its parent has got to, not where it was forked"][0])
    (finding,) = alarms(assert_folding_changes_nothing(tracer))
    assert finding["phase"] == {
        "text": "in decode, during eval, after epoch 1000",
        "in": ["decode"],
        "during": ["eval"],
        "raised": [],
        "after": ["epoch 1000"],
        "before": [],
    }
    pack = tmp_path / "run.gtpack"
    assert tracer.gputrace("pack", "--output", pack).returncode == 0
    assert alarms(tracer.report("report", pack)) == [finding]


def test_a_killed_job_is_placed_by_its_last_marks(tracer, isolated):
    body = """
        with open("/dev/shm/left", "wb") as file: file.write(bytes(4 << 20))
        mark("epoch 3")
        with scope("save"): os.kill(os.getpid(), 9)
    """
    run_job(tracer, body, -9, prefix=isolated)
    (finding,) = tracer.report()["findings"]
    assert (finding["cause"], finding["phase"]["text"]) == (
        "orphaned",
        "during save, after epoch 3",
    )


def test_hostile_names_cannot_act_on_a_terminal(tracer):
    run_job(tracer, r'mark("{0}\n\u202e%s")' + "\n" + r'with scope("\x1b[2J\a"): fail()')
    text = tracer.gputrace("report").stdout
    assert r"in \x1b[2J\x07, after {0}\x0a\xe2\x80\xae%s." in text
    assert alarms(tracer.report())[0]["phase"]["in"] == ["\x1b[2J\a"]
