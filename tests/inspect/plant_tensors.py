"""Keeps 20 tensors or arrays in each way. `# SITE group` marks the line that adds to it."""

import gc

import numpy as np
import planting
import torch
from planting import array, claim, tensor

N = 20
gc.disable()
torch.set_num_threads(1)
innocent = [torch.ones(100_000) for _ in range(50)]
weight = torch.ones(1000, requires_grad=True)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.cache = torch.nn.Linear(64, 64), []

    def forward(self, x, group):
        self.cache.append(tensor(group, x.clone()))  # SITE in_module in_layers


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(tensor("custom_function", x * 2))
        return x.sum()


class Rollout:
    def __init__(self):
        self.states, self.me = tensor("garbage", torch.ones(1000)), self


def activation(group):
    """ReLU saves its result."""
    return tensor(group, (weight + 1).relu()).sum()


def fail():
    features = tensor("traceback", torch.ones(1000))
    raise ValueError(len(features))


model = torch.nn.Sequential(Block(), Block())
deep = torch.nn.ModuleList(Block() for _ in range(10))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for parameter in model.parameters():
    tensor("parameters", parameter)
seen, spread, heads, leaves, custom, packed, indexed, nodes = [], [], [], [], [], [], [], []
shared, storages, sparse, wrapped, unwrapped, skipped = [], [], [], [], [], []
arrays, corners, boxes = [], [], np.empty(N, object)
total, rebound = torch.zeros(()), 0

for step in range(N):
    output = tensor("detached", weight * 2)
    seen.append(output.detach())  # SITE detached
    spread.append(activation("graph"))  # SITE graph
    total += activation("accumulated")  # SITE accumulated
    rebound = rebound + activation("rebound")  # SITE rebound
    nodes.append(activation("grad_fn").grad_fn)  # SITE grad_fn
    heads.append(tensor("view", torch.ones(1000))[:4])  # SITE view
    leaves.append(torch.ones(1000, requires_grad=True))  # SITE gradient
    leaves[-1].grad = tensor("gradient", torch.ones(1000))
    custom.append(Square.apply(weight))  # SITE custom_function
    indexed.append(weight[tensor("indices", torch.arange(500))].sum())  # SITE indices
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: (tensor("packed", saved.detach().clone()),), lambda box: box[0]
    ):
        packed.append((weight + 1).relu().sum())  # SITE packed
    model[1](torch.ones(1000), "in_module")
    for layer in deep:
        layer(torch.ones(1000), "in_layers")
    shared.append(tensor("shared", torch.ones(1000).share_memory_()))  # SITE shared shared_fds
    claim("shared_fds", "fd", shared[-1].untyped_storage()._get_shared_fd())
    storages.append(tensor("storage", torch.ones(1000)).untyped_storage())  # SITE storage
    sparse.append(torch.ones(1000).to_sparse())  # SITE sparse
    tensor("sparse", sparse[-1]._values())
    wrapped.append(torch.from_numpy(array("from_numpy", np.ones(1000))))  # SITE from_numpy
    unwrapped.append(tensor("to_numpy", torch.ones(1000)).numpy())  # SITE to_numpy
    arrays.append(array("arrays", np.ones((10, 100), "f2")))  # SITE arrays
    batch = array("array_view", np.ones((32, 32)))
    corners.append(batch[0, :4])  # SITE array_view
    boxes[step] = array("object_array", np.ones(1000))  # SITE object_array
    Rollout()
    try:
        fail()
    except ValueError as error:
        skipped.append(error)  # SITE traceback

del parameter, layer
planting.wait()
