"""Usage: worker.py WORK[=SIZE] [PEER]. Runs a batch for each input line; prints seconds a step."""

import contextlib
import mmap
import os
import resource
import sys
import time

DEPTH = 30


def open_and_close():
    def batch(steps):
        for _ in range(steps):
            os.close(os.open("/dev/null", os.O_RDONLY))

    return batch


def map_and_unmap():
    def batch(steps):
        for _ in range(steps):
            with mmap.mmap(-1, 1 << 16) as memory:
                memory[0] = 1

    return batch


def start_true():
    def batch(steps):
        for _ in range(steps):
            os.waitpid(os.posix_spawn("/bin/true", ["true"], os.environ), 0)

    return batch


def fork(fds):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for _ in range(3, fds):
        os.open("/dev/null", os.O_RDONLY)

    def batch(steps):
        for _ in range(steps):
            os.waitpid(os.fork() or os._exit(0), 0)

    return batch


def tensor():
    import torch

    device = torch.device("cuda", 0)

    def batch(steps):
        for _ in range(steps):
            torch.empty(1024, device=device)

    return batch


def mlp():
    import torch

    layers = [layer for _ in range(8) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    inputs = torch.empty(32, 64, device="cuda")

    def batch(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()

    return batch


def beside(peer):
    if peer == "memray":
        import memray

        sink = memray.FileDestination(f"memray-{os.getpid()}.bin", compress_on_exit=False)
        return memray.Tracker(destination=sink, native_traces=True)
    scope = contextlib.ExitStack()
    if peer in ("history", "snapshot"):
        import torch

        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
        if peer == "snapshot":
            scope.callback(torch.cuda.memory._dump_snapshot, "snapshot.pickle")
    return scope


def serve(batch):
    for line in sys.stdin:
        start = time.perf_counter()
        batch(int(line))
        print((time.perf_counter() - start) / int(line), flush=True)


def nested(depth, innermost):
    """Each frame has a function and a file of its own, as in a real program."""
    for level in range(depth):
        names = {"inner": innermost}
        source = f"def level_{level}(batch):\n    return inner(batch)\n"
        exec(compile(source, f"/opt/job/package/module_{level}.py", "exec"), names)
        innermost = names[f"level_{level}"]
    return innermost


name, *size = sys.argv[1].split("=")
work = globals()[name](*map(int, size))
with beside(sys.argv[2] if sys.argv[2:] else None):
    nested(DEPTH - 3, serve)(work)
