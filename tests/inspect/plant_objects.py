"""Keeps 20 things in each way that Python has. `# SITE group` marks the line that adds to it."""

import array
import asyncio
import atexit
import collections
import ctypes
import functools
import gc
import io
import itertools
import mmap
import multiprocessing
import os
import queue
import select
import socket
import subprocess
import sys
import threading
import types

import planted_library
import planting
from planting import blob, claim, fd

N = 20
gc.disable()
innocent = [bytes(20_000) for _ in range(200)]


class GradientLog:
    history = []

    def on_step(self):
        self.history.append({"weight": blob("class_attribute")})  # SITE class_attribute


class Recorder:
    def __init__(self):
        self.name, self.rows, self.last = "recorder", [], None

    def record(self, group):
        self.last = blob(group)
        self.rows.append(self.last)  # SITE attribute in_element materialized


class Slotted:
    __slots__ = ("first", "items")


class Dataset:
    def __init__(self):
        self.labels = {}

    def load(self, index):
        self.labels[index] = blob("behind_library")  # SITE behind_library


class Clip:
    def __init__(self):
        self.wave = blob("cached_method")

    @functools.lru_cache(maxsize=None)  # SITE cached_method  # noqa: B019
    def duration(self):
        return 1


class Link:
    def __init__(self, previous):
        self.previous, self.data = previous, blob("chain")


class Rollout:
    def __init__(self):
        self.states = blob("garbage")
        self.on_done = self.finish

    def finish(self):
        pass


class Batches(list):
    pass


@functools.lru_cache(maxsize=64)  # SITE bounded_cache
def embed(_):
    return blob("bounded_cache")


def make_hook(group):
    store = []

    def hook():
        store.append(blob(group))  # SITE closure closure_of_native

    return hook


def remember(value, memo=[]):  # noqa: B006
    memo.append(value)  # SITE default


def shuffled():
    buffer = []
    while True:
        buffer.append(blob("generator"))  # SITE generator
        yield


async def serve():
    backlog = [blob("coroutine") for _ in range(N)]
    await asyncio.sleep(0)
    return backlog


def fail():
    features = blob("traceback")
    raise ValueError(len(features))


def shadow(outputs):
    """Another variable of the same name."""
    outputs.append(0)


def work(ready):
    pending = []
    for _ in range(N):
        pending.append(blob("thread_local_variable"))  # SITE thread_local_variable
    ready.set()
    forever.wait()


outputs, by_key, members, keyed, twice = [], {}, set(), {}, []
state = {"step": 0, "cache": [], "sk_live_4eC39HqLyjWDarjtT1zdp7dc": [], "a b": []}
recent, ordered = collections.deque(maxlen=500), collections.OrderedDict()
per_layer, batches = collections.defaultdict(list), Batches()
inbox, simple, local = queue.Queue(100), queue.SimpleQueue(), threading.local()
recorder, slotted, dataset, opened = Recorder(), Slotted(), Dataset(), Recorder()
trainer = types.SimpleNamespace(callbacks=[object(), object(), Recorder()])
slotted.items, local.seen, vars(opened)["extra"] = [], [], 1
hook, native_hook, stream = make_hook("closure"), make_hook("closure_of_native"), shuffled()
chain, rebuilt, skipped, views, buffers, streams = None, (), [], [], [], []
cycled = itertools.cycle(blob("cycle") for _ in range(N))
files, sockets, maps, connections, polls, borrowed = [], [], [], [], [], []
forever, threads, numbers = threading.Event(), [], []

for step in range(N):
    output = blob("global")
    outputs.append(output)  # SITE global
    by_key[f"secret {step}"] = blob("dict")  # SITE dict
    members.add(blob("set", 3000 + step))  # SITE set
    keyed[blob("keys", 3000 + step)] = step  # SITE keys
    state["cache"].append(blob("in_key"))
    state["sk_live_4eC39HqLyjWDarjtT1zdp7dc"].append(blob("in_token"))
    state["a b"].append(blob("in_text"))
    twice.append(blob("two_sites"))
    twice.append(None)
    recent.append(blob("deque"))  # SITE deque
    ordered[step] = blob("ordered")  # SITE ordered
    per_layer[step % 4].append(blob("nested"))  # SITE nested
    batches.append(blob("subclass"))  # SITE subclass
    inbox.put(blob("queue"))  # SITE queue
    simple.put(blob("simple_queue"))  # SITE simple_queue
    local.seen.append(blob("thread_local"))  # SITE thread_local
    slotted.items.append(blob("slot"))  # SITE slot
    rebuilt += (blob("tuple"),)  # SITE tuple
    GradientLog().on_step()
    recorder.record("attribute")
    opened.record("materialized")
    trainer.callbacks[2].record("in_element")
    dataset.load(step)
    Clip().duration()
    embed(step)
    hook()
    native_hook()
    remember(blob("default"))
    next(stream)
    next(cycled)
    chain = Link(chain)  # SITE chain
    Rollout()
    planted_library.register(blob("library"))
    views.append(memoryview(blob("view"))[:4])  # SITE view
    try:
        fail()
    except ValueError as error:
        skipped.append(error)  # SITE traceback

    numbers.append(array.array("d", [0] * 500))  # SITE array
    claim("array", "memory", numbers[-1].buffer_info()[0], 4000)
    buffers.append(bytearray(4000))  # SITE buffers
    claim("buffers", "memory", ctypes.addressof(ctypes.c_char.from_buffer(buffers[-1])), 4000)
    streams.append(io.BytesIO(blob("bytes_io")))  # SITE bytes_io
    files.append(fd("files", open(__file__)))  # SITE files
    sockets.append(fd("sockets", socket.socket(socket.AF_UNIX)))  # SITE sockets
    polls.append(fd("polls", select.epoll()))  # SITE polls
    connections.append(fd("connections", multiprocessing.Pipe()[0]))  # SITE connections
    with open(__file__, "rb") as source:
        free = os.dup(0)
        os.close(free)
        mapped = mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_COPY)
    claim("mmap_fds", "fd", free)
    claim("mappings", "memory", ctypes.addressof(ctypes.c_char.from_buffer(mapped)), len(mapped))
    maps.append(mapped)  # SITE mappings mmap_fds
    borrowed.append(fd("plain_fds", io.FileIO(os.dup(0), closefd=False)))
    threads.append(threading.Thread(target=forever.wait, daemon=True))  # SITE tids pthreads
    threads[-1].start()
    claim("tids", "thread", threads[-1].native_id)
    claim("pthreads", "thread", threads[-1].ident)

children = [subprocess.Popen([sys.executable, "-Sc", "input()"], stdin=-1, stderr=-3) for _ in "ab"]
for child in children:
    claim("children", "process", child.pid)

handle = planted_library.Handle()
task = serve()
task.send(None)
planted_library.adopt(dataset)
atexit.register(native_hook)
unnamed = [blob("unnamed") for _ in range(N)]
ctypes.pythonapi.Py_IncRef(ctypes.py_object(unnamed))
del dataset, native_hook, unnamed, child

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
for _ in range(N):
    claim("native", "memory", libc.malloc(100_000), 100_000)

started = threading.Event()
threading.Thread(target=work, args=(started,), daemon=True).start()
started.wait()


def last(step):
    if step == N:
        planting.wait()
    return blob("comprehension")


def main():
    losses = []
    for _ in range(N):
        losses.append(blob("local"))  # SITE local
    images = [last(step) for step in range(N + 1)]  # SITE comprehension
    return images


main()
