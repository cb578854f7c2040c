"""What a look says when it cannot see all, of extensions' objects, of cells, and as a command."""

import os
import subprocess
import sys
import textwrap

import pytest
from looking import HERE, look, running


def job(tmp_path, text):
    script = tmp_path / "job.py"
    prelude = "import ctypes, os, planting; from planting import *\n"
    script.write_text(prelude + textwrap.dedent(text) + "\nwait()\n")
    return running(sys.executable, script)


MALLOC = """
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    for _ in range(20):
        claim("native", "memory", libc.malloc(100_000), 100_000)
"""


def paths(answer, group):
    return [keeper["path"] or keeper["how"] for keeper in answer["groups"][group]]


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"objects": 200_000}, "200000 objects"),
        ({"memory": 12 << 20}, "12 MiB of memory"),
        ({"milliseconds": 0}, "0 s"),
    ],
)
def test_a_partial_look_says_so_and_calls_nothing_native(build_dir, tmp_path, limit, words):
    text = """
    huge = [float(i) for i in range(1_000_000)]
    state = {"kept": [[blob("kept")] for _ in range(20)]}
    """
    with job(tmp_path, text + MALLOC) as (_, request):
        whole, partial = look(build_dir, request), look(build_dir, {**request, **limit})
    assert whole["complete"] and paths(whole, "native") == ["native"]
    assert not partial["complete"] and paths(partial, "native") == []
    assert partial["gaps"] == [f"The look is partial: it stopped at its limit of {words}."]
    if "milliseconds" not in limit:
        assert paths(partial, "kept") == ['state["kept"]']


def test_small_objects_share_their_arenas(build_dir, tmp_path):
    text = """
    innocent = [(i, float(i)) for i in range(200_000)]
    audit = [{"row": float(i)} for i in range(100_000)]
    for start in {id(row) >> 18 << 18 for row in audit[20_000:-20_000]}:
        claim("arenas", "memory", start, 1 << 18)
    """
    with job(tmp_path, text) as (_, request):
        [keeper, *_] = look(build_dir, request)["groups"]["arenas"]
    assert (keeper["path"], keeper["length"], keeper["element_type"]) == ("audit", 100_000, "dict")
    assert keeper["weight"] > 0.9 * (len(request["groups"]["arenas"]["claims"]) << 18)


def test_an_extension_that_points_to_a_block_keeps_it(build_dir, tmp_path):
    text = """
    images = [ctypes.create_string_buffer(50_000) for _ in range(20)]
    for image in images:
        claim("pixels", "memory", ctypes.addressof(image), 50_000)
    """
    with job(tmp_path, text + MALLOC) as (_, request):
        answer = look(build_dir, request)
    assert [(k["path"], k["weight"]) for k in answer["groups"]["pixels"]] == [("images", 1_000_000)]
    # They might own those blocks too, in a way that cannot be seen.
    assert paths(answer, "native") == []


@pytest.mark.parametrize(
    ("package", "objects", "expected"),
    [
        ("ctypes", 40, ["ids"]),
        ("ctypes", 25, []),
        ("other", 0, ["native"]),
        ("other", 40, []),
        ("", 0, []),
    ],
)
def test_a_librarys_ids_keep_as_many_of_its_fds(build_dir, tmp_path, package, objects, expected):
    text = f"""
    for _ in range(40):
        claim("fds", "fd", os.dup(0))
    ids = [ctypes.c_int() for _ in range({objects})]
    """
    with job(tmp_path, text) as (_, request):
        request["groups"]["fds"]["package"] = package
        assert paths(look(build_dir, request), "fds") == expected


def test_an_edited_file_gives_no_line(build_dir, tmp_path):
    text = """
    kept = []
    for _ in range(20):
        kept.append(blob("kept"))
    """
    with job(tmp_path, text) as (_, request):
        assert look(build_dir, request)["groups"]["kept"][0]["site"]["line"] == 5
        script = tmp_path / "job.py"
        script.write_text("\n" + script.read_text())
        os.utime(script, (script.stat().st_mtime + 1,) * 2)
        [keeper] = look(build_dir, request)["groups"]["kept"]
    assert (keeper["path"], keeper["site"]) == ("kept", None)


def test_a_cell_has_its_number_and_lines(build_dir, tmp_path):
    """With the attributes that IPython has."""
    text = """
    import linecache, sys, types
    name = "/tmp/ipykernel_1/70700441.py"
    cell = "for _ in range(20):\\n  kept.append(blob('kept'))\\n"
    linecache.cache[name] = (len(cell), None, cell.splitlines(True), name)
    module = sys.modules["shell"] = types.ModuleType("IPython.core.interactiveshell")
    shell = types.SimpleNamespace(compile=types.SimpleNamespace(_filename_map={name: 2}))
    module.InteractiveShell = type("InteractiveShell", (), {"_instance": shell})
    kept = []
    exec(compile(cell, name, "exec"))
    """
    name = "/tmp/ipykernel_1/70700441.py"
    with job(tmp_path, text) as (_, request):
        answer = look(build_dir, {**request, "cells": [name, "other.py"]})
    lines = ["for _ in range(20):", "  kept.append(blob('kept'))"]
    assert answer["cells"] == {name: {"number": 2, "lines": lines}, "other.py": None}
    assert answer["groups"]["kept"][0]["site"] == {"file": name, "line": 2, "function": "<module>"}


def test_an_unknown_pytorch_is_a_gap(build_dir, tmp_path):
    """A native type has a tensor's name, and nothing that PyTorch's has."""
    text = """
    class Spec(ctypes.Structure):
        _fields_ = [("name", ctypes.c_char_p), ("size", ctypes.c_int), ("item", ctypes.c_int),
                    ("flags", ctypes.c_uint), ("slots", ctypes.c_void_p)]
    slots = ctypes.create_string_buffer(16)
    spec = Spec(b"torch._C.TensorBase", 48, 0, 0, ctypes.addressof(slots))
    ctypes.pythonapi.PyType_FromSpec.restype = ctypes.py_object
    tensor = ctypes.pythonapi.PyType_FromSpec(ctypes.byref(spec))()
    """
    with job(tmp_path, text + MALLOC) as (_, request):
        answer = look(build_dir, request)
    assert answer["gaps"] == ["Tensors have no keepers: the layout of this PyTorch is unknown."]
    assert paths(answer, "native") == []


def test_the_command_lists_the_largest_first(tracer):
    with running(sys.executable, HERE / "plant_objects.py") as (planted, _):
        answer = tracer.report("keepers", planted.pid)
        text = tracer.gputrace("keepers", planted.pid).stdout
    first, by_path = answer["keepers"][0], {keeper["path"]: keeper for keeper in answer["keepers"]}
    assert (first["path"], first["type"], first["length"]) == ("innocent", "list", 200)
    assert 4_000_000 < first["bytes"] == first["object_bytes"] < 4_010_000
    assert (by_path["files"]["fds"], by_path["threads"]["threads"]) == (20, 20)
    assert by_path["children"]["processes"] == 2
    assert "innocent  a list of 200 bytes objects\n  keeps    3.8 MiB of objects\n" in text
    line = by_path["files"]["site"]["line"]
    assert f"  keeps    20 fds\n  grows at plant_objects.py:{line}\n" in text


def refusal(tracer, *words):
    result = tracer.gputrace("keepers", *words)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr


def test_the_command_names_why_it_cannot_look(tracer):
    with subprocess.Popen(["cat"], stdin=-1) as other:
        assert "does not run CPython" in refusal(tracer, other.pid)
    assert "there is no process" in refusal(tracer, other.pid)
    assert "does not exist" in refusal(tracer, "12ab")


def test_a_process_that_hides_its_memory(build_dir, tmp_path):
    """In a user namespace of its own, even root may not look."""
    with job(tmp_path, "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE") as (hidden, _):
        prefix = ["unshare", "--user"] if os.geteuid() == 0 else []
        command = [*prefix, build_dir / "bin/gputrace", "keepers", str(hidden.pid)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and "no right to read the memory" in result.stderr


def test_an_unknown_python(build_dir, tmp_path):
    with job(tmp_path, "import sys; sys.hexversion = sys.hexversion & ~0xF0 | 0xA0") as (
        _,
        request,
    ):
        answer = look(build_dir, request)
    assert answer["error"] == "UNIMPLEMENTED" and "is unknown" in answer["message"]


def test_a_look_does_not_make_a_forked_worker_copy_its_parents_pages(tracer):
    text = """
import os, sys
rows = [str(n) * 9 for n in range(500_000)]
if os.fork() == 0:
    print(os.getpid(), flush=True)
    sys.stdin.read()
    os._exit(0)
os.wait()
"""

    def own_bytes(pid):
        with open(f"/proc/{pid}/smaps_rollup") as rollup:
            return next(int(row.split()[1]) << 10 for row in rollup if "Private_Dirty" in row)

    with subprocess.Popen([sys.executable, "-c", text], stdin=-1, stdout=-1) as parent:
        worker = int(parent.stdout.readline())
        before = own_bytes(worker)
        largest = tracer.report("keepers", worker)["keepers"][0]
        assert own_bytes(worker) - before < largest["bytes"] / 20
    assert largest["path"] == "rows"
