"""What the Python module writes down, and that it never gets in the job's way."""

import sys

import pytest

from marking import MODULE, annotations, run_job, write_job

EVERY_FORM = """
    import asyncio, contextlib, inspect

    @scope("call")
    def call(x: int = 1):
        "Doc."
        return x + 1

    @scope("generate")
    def generate():
        mark("sent " + (yield 1))
        return 5

    @scope("wait")
    async def wait():
        await asyncio.sleep(0)
        mark("awake")
        return 7

    assert call(x=2) == 3 and call.__doc__ == "Doc." and "x" in inspect.signature(call).parameters
    assert inspect.isgeneratorfunction(generate) and inspect.iscoroutinefunction(wait)
    numbers = generate()
    next(numbers)
    with contextlib.suppress(StopIteration):
        numbers.send("x")
    assert asyncio.run(wait()) == 7
    again = scope("again")
    with contextlib.suppress(KeyError), again:
        with again:
            mark("epoch 3")
        raise KeyError
    with contextlib.ExitStack() as stack:
        stack.enter_context(scope("stacked"))
    for wrong in (lambda: mark(3), lambda: scope(call)):
        try:
            wrong()
        except TypeError as error:
            print(error)
"""
SAID = (
    "(call,call),(generate,sent x,generate),(wait,awake,wait),(again,(again,epoch 3,again),again!"
)


def test_every_form_behaves_the_same_traced_or_not(tracer, any_python):
    plain = tracer.call([any_python, write_job(tracer, EVERY_FORM)], tracer.environment(**MODULE))
    assert (plain.returncode, plain.stderr) == (0, "")
    assert plain.stdout.splitlines() == [
        f'gputrace needs a name such as "epoch 3", not {kind}' for kind in ("int", "function")
    ]
    assert not tracer.folder.exists()
    assert run_job(tracer, EVERY_FORM, 0, any_python).stdout == plain.stdout
    assert annotations(tracer.records()) == [*SAID.split(","), "(stacked", "stacked)"]


@pytest.mark.parametrize("dormant", [False, True])
def test_untraced_it_loads_nothing(tracer, dormant):
    job = write_job(tracer, 'mark("a")\nwith scope("b"): print("ctypes" in sys.modules)')
    env = tracer.environment(preload=dormant, GPUTRACE_START="dormant", **MODULE)
    assert tracer.call([sys.executable, "-S", job], env).stdout == "False\n"
    assert not tracer.folder.exists()


@pytest.mark.parametrize("error", ["ImportError", "MemoryError", "RecursionError"])
def test_it_goes_on_if_ctypes_cannot_be_imported(tracer, tmp_path, error):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/ctypes.py").write_text(f"raise {error}")
    env = {"PYTHONPATH": f"{tmp_path / 'broken'}:{MODULE['PYTHONPATH']}"}
    run_job(tracer, 'time.sleep(0.02)\nmark("a")\nwith scope("b"): pass', 0, env=env)
    assert annotations(tracer.records()) == []


def test_the_first_mark_needs_no_fd(tracer):
    body = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        mark("full")
    """
    run_job(tracer, body, 0)
    records = tracer.records()
    assert annotations(records) == ["full"]
    assert [record for record in records if record["type"] == "refuse"] == []


def test_names_are_cut_between_characters(tracer):
    run_job(tracer, r'for name in "a" * 10**7, "\u4e16" * 99, "\ud800x", "a\0b", "": mark(name)', 0)
    assert annotations(tracer.records()) == ["a" * 100, "\u4e16" * 33, "?x", "a", ""]


def test_one_scope_in_two_threads_ends_in_each_by_itself(tracer):
    body = """
        shared, entered, leave = scope("shared"), threading.Event(), threading.Event()
        def other():
            with shared:
                entered.set()
                leave.wait()
        with shared:
            thread = threading.Thread(target=other)
            thread.start()
            entered.wait()
        leave.set()
        thread.join()
    """
    run_job(tracer, body, 0)
    said = [(r["scope"], r["tid"]) for r in tracer.records() if r["type"].startswith("scope-")]
    assert said[:2] == said[2:]
    assert said[0][1] != said[1][1]


def test_torch_compile_keeps_one_graph(tracer, torch_python):
    body = """
        import torch
        graphs = []
        def backend(graph, inputs):
            graphs.append(graph)
            return graph

        @scope("inner")
        def inner(x):
            mark("inside")
            return x * 2

        @scope("outer")
        @torch.compile(backend=backend, fullgraph=True)
        def whole(x):
            with scope("block"):
                return inner(x + 1)

        @torch.compile(backend="eager")
        def broken(x):
            with scope("split"):
                x = x + 1
                torch._dynamo.graph_break()
                return x * 3

        for step in range(3):
            mark(f"step {step}")
            assert whole(torch.ones(2)).tolist() == [4, 4]
        assert len(graphs) == 1
        mark("then")
        assert broken(torch.ones(2)).tolist() == broken(torch.ones(2)).tolist() == [6, 6]
    """
    run_job(tracer, body, 0, torch_python)
    said = annotations(tracer.records())
    assert said[:9] == [word for i in range(3) for word in (f"step {i}", "(outer", "outer)")]
    assert said.count("(split") == said.count("split)")
