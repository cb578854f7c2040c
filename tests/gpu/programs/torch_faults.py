"""Usage: torch_faults.py NAME [cured]. Each function runs out of something, unless it has had the
change that its report advises."""

import ctypes
import gc
import os
import sys
import threading

import torch
from torch import nn

MIB = 1 << 20
CURED = sys.argv[2:] == ["cured"]
STEPS = range(300)


def empty(size, **where):
    return torch.empty(size, dtype=torch.uint8, **(where or {"device": "cuda"}))


def network():
    return nn.Sequential(nn.Linear(16, 4096), nn.ReLU(), nn.Linear(4096, 16)).cuda()


def batch():
    return torch.randn(2048, 16, device="cuda")  # Its hidden layer takes 32 MiB.


def hooks():
    model, seen = network(), []

    def watch(module, inputs, output):
        seen.append(output.detach().cpu() if CURED else output.detach())

    model[1].register_forward_hook(watch)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in STEPS[:70]:
        model(batch()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def graph():
    model, total = network(), 0
    for _ in STEPS:
        loss = model(batch()).sum()
        total += loss.item() if CURED else loss


def views():
    model, firsts = network()[:2], []
    for _ in STEPS:
        first = model(batch()).detach()[0]
        firsts.append(first.clone() if CURED else first)


def one_input():
    """Nothing comes between its calls of the model."""
    model, results, x = network()[:2], [], batch()
    with torch.no_grad():
        for _ in STEPS:
            results.append(model(x))
            if CURED:
                results.clear()


def exceptions():
    def score():
        features = empty(32 * MIB)
        raise ValueError(features.shape)

    skipped = []
    for _ in STEPS:
        try:
            score()
        except ValueError as error:
            skipped.append(str(error) if CURED else error)


def cycles():
    class Rollout:
        def __init__(self):
            self.states, self.me = empty(64 * MIB), self

    gc.freeze()  # Spares each collection PyTorch's own objects.
    for step in STEPS:
        Rollout()
        if CURED and step % 10 == 0:
            gc.collect()


def joined():
    model, pieces, result = network(), [], torch.empty(0, 4096, device="cuda")
    for _ in STEPS[:40]:
        hidden = model[0](batch()).detach()
        if CURED:
            pieces.append(hidden.cpu())
        else:
            result = torch.cat([result, hidden])


def models():
    best = []
    for _ in STEPS[:30]:
        model = nn.Linear(4096, 8192, device="cuda")
        model(torch.randn(8, 4096, device="cuda"))
        best[:] = [model] if CURED else [*best, model]


def one_expression():
    return [empty((32 if CURED else 256) * MIB) for _ in range(10)]


def fragments():
    """Each segment is left with one small tensor, which expandable segments would unmap around."""
    kept = []
    for _ in range(6):
        empty(256 * MIB)
        kept.append(empty(2 * MIB))
        kept.append(empty(254 * MIB))
    del kept[1::2]
    return empty(900 * MIB)


def streams():
    own = torch.cuda.Stream()
    for _ in range(6):
        with torch.cuda.stream(own if CURED else torch.cuda.Stream()):
            empty(256 * MIB)
    block = ctypes.c_uint64()
    assert not ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(block), 512 * MIB)


def leaked_streams():
    empty(1)
    driver, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    for _ in range(5000):
        assert not driver.cuStreamCreate(ctypes.byref(stream), 0)
        if CURED:
            driver.cuStreamDestroy_v2(stream)


def pinned():
    size = 33 * MIB
    torch.cuda.init()
    if CURED:
        return empty(6 * size, pin_memory=True).split(size)
    layers = []
    for _ in range(6):
        layers.append(empty(size, pin_memory=True))


def addresses():
    empty(64 * MIB)


def thread():
    """For two ranks."""
    rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(rank)
    torch.distributed.init_process_group("nccl")
    torch.distributed.barrier()

    def prefetch():
        if CURED:
            torch.cuda.set_device(rank)
        torch.zeros(8).cuda()

    worker = threading.Thread(target=prefetch)
    worker.start()
    worker.join()
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def receive(pipe):
    while message := pipe.recv():
        message[0](*message[1])
        pipe.send("done")


def ipc():
    from torch.multiprocessing.reductions import reduce_tensor

    def send():
        staging = empty(128 * MIB)
        export = None
        for _ in range(3):
            export = reduce_tensor(staging) if CURED or not export else export
            ours.send(export)
            ours.recv()

    ours, theirs = torch.multiprocessing.Pipe()
    context = torch.multiprocessing.get_context("spawn")
    context.Process(target=receive, args=(theirs,), daemon=True).start()
    for _ in STEPS[:30]:
        send()
        torch.cuda.ipc_collect()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
