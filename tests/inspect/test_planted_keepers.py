"""Each way of keeping, beside a larger innocent container, gets its keeper and nothing else."""

import subprocess

from looking import HERE, assert_planted, look, running


def pile(path, kind="list", **fields):
    return {"path": path, "type": kind, "length": 20, **fields}


OBJECTS = {
    "global": pile("outputs", element_type="bytes", owner="__main__", users=True, frame=None),
    "local": pile("losses", owner="__main__.main"),
    "thread_local_variable": pile("pending", owner="__main__.work"),
    "comprehension": pile("images"),
    "dict": pile("by_key", "dict"),
    "keys": pile("keyed", "dict"),
    "set": pile("members", "set"),
    "tuple": pile("rebuilt", "tuple"),
    "subclass": pile("batches", "__main__.Batches"),
    "ordered": pile("ordered", "collections.OrderedDict"),
    "nested": pile("per_layer", "collections.defaultdict", length=4, element_type="list"),
    "two_sites": pile("twice", length=40),
    "in_key": pile('state["cache"]'),
    "in_token": pile("state[...]"),
    "in_text": pile("state[...]"),
    "deque": pile("recent", "collections.deque", bound=500),
    "queue": pile("inbox", "queue.Queue", bound=100),
    "simple_queue": pile("simple", "_queue.SimpleQueue"),
    "class_attribute": pile("GradientLog.history", element_type="dict"),
    "attribute": pile("recorder.rows", owner="__main__.Recorder"),
    "materialized": pile("opened.rows"),
    "in_element": pile("trainer.callbacks[2].rows"),
    "slot": pile("slotted.items"),
    "thread_local": pile("local.seen"),
    "behind_library": pile("self.labels", "dict", owner="__main__.Dataset", users=True),
    "library": pile("planted_library.Registry.figures", "dict", users=False),
    "cached_method": pile("Clip.duration", "functools._lru_cache_wrapper"),
    "bounded_cache": pile("embed", "functools._lru_cache_wrapper", bound=64),
    "closure": pile("store", owner="__main__.make_hook.<locals>.hook"),
    "closure_of_native": pile("store", owner="__main__.make_hook.<locals>.hook"),
    "default": pile("memo", owner="__main__.remember"),
    "generator": pile("buffer", owner="__main__.shuffled"),
    "coroutine": pile("backlog", owner="__main__.serve"),
    "cycle": pile("cycled", "itertools.cycle"),
    "chain": pile("chain", "__main__.Link", length=None),
    "view": pile("views", how="view"),
    "traceback": pile("skipped", how="traceback", element_type="ValueError"),
    "array": pile("numbers"),
    "buffers": pile("buffers"),
    "bytes_io": pile("streams"),
    "files": pile("files", element_type="_io.TextIOWrapper"),
    "sockets": pile("sockets"),
    "polls": pile("polls"),
    "connections": pile("connections"),
    "mappings": pile("maps"),
    "mmap_fds": pile("maps"),
    "plain_fds": None,
    "tids": pile("threads"),
    "pthreads": pile("threads"),
    "children": pile("children", length=2),
    "garbage": pile(
        "Rollout", "__main__.Rollout", how="garbage", cycle=["Rollout.on_done", "method.__self__"]
    ),
    "unnamed": pile("<unnamed list>"),
    "native": {"how": "native", "path": ""},
}
# A free-threaded Python does not list the containers that no variable leads to.
UNREACHED = ["garbage", "unnamed", "native", "comprehension", "closure_of_native"]

TENSORS = {
    "detached": pile("seen", element_type="torch.Tensor", has_grad_fn=False),
    "parameters": {"path": "model", "length": None},
    "in_module": pile("model[1].cache", owner="__main__.Block"),
    "in_layers": pile("deep[*].cache", owner="__main__.Block"),
    "graph": pile("spread", how="graph", has_grad_fn=True),
    "accumulated": pile("total", "torch.Tensor", how="graph", length=None),
    "rebound": pile("rebound", "torch.Tensor", how="graph", length=None),
    "grad_fn": pile("nodes", how="graph"),
    "custom_function": pile("custom", how="graph"),
    "indices": pile("indexed", how="graph"),
    "packed": pile("packed", how="graph"),
    "view": pile("heads", how="view"),
    "gradient": pile("leaves"),
    "shared": pile("shared"),
    "shared_fds": pile("shared"),
    "storage": pile("storages"),
    "sparse": pile("sparse"),
    "from_numpy": pile("wrapped"),
    "to_numpy": pile("unwrapped"),
    "arrays": pile("arrays", element_type="numpy.ndarray"),
    "array_view": pile("corners", how="view"),
    "object_array": {"path": "boxes", "type": "numpy.ndarray"},
    "traceback": pile("skipped", how="traceback"),
    "garbage": pile("Rollout", "__main__.Rollout", how="garbage", cycle=["Rollout.me"]),
}


def test_objects(any_python, build_dir):
    flags = subprocess.check_output(
        [any_python, "-c", "import sys; print(sys.abiflags)"], text=True
    )
    expected = {**OBJECTS, **dict.fromkeys(UNREACHED if "t" in flags else [])}
    script = HERE / "plant_objects.py"
    with running(any_python, script) as (_, request):
        answer = look(build_dir, request)
    assert_planted(script, request, answer, expected)
    assert answer["complete"] == ("t" not in flags), answer["gaps"]
    assert "secret" not in str(answer)
    assert "sk_live" not in str(answer)


def test_tensors_and_arrays(any_torch_python, build_dir):
    script = HERE / "plant_tensors.py"
    with running(any_torch_python, script) as (_, request):
        answer = look(build_dir, request)
    assert_planted(script, request, answer, TENSORS)
    assert answer["gaps"] == []


EACH_KIND = """
import numpy, planting, torch
gpu_tensor = [torch.empty(1 << 18, device="cuda") for _ in range(20)]
cpu_tensor = [torch.empty(1 << 18) for _ in range(20)]
pinned_tensor = [torch.empty(1 << 18, pin_memory=True) for _ in range(20)]
shared_tensor = [torch.empty(1 << 18).share_memory_() for _ in range(20)]
array = [numpy.empty(1 << 17) for _ in range(20)]
planting.wait()
"""


def test_each_kind_of_memory_is_counted_to_the_byte(torch_python, tracer, build_dir, tmp_path):
    simulator = [HERE.parent / "simulator/run", "--build", build_dir, "--state", tmp_path / "gpu"]
    with running(*simulator, torch_python, "-c", EACH_KIND) as (_, request):
        keepers = tracer.report("keepers", request["pid"])["keepers"]
    kinds = ["gpu_tensor", "cpu_tensor", "pinned_tensor", "shared_tensor", "array"]
    found = {keeper["path"]: keeper.get(keeper["path"] + "_bytes") for keeper in keepers[:5]}
    assert found == dict.fromkeys(kinds, 20 << 20)
