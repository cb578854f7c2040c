"""Trains a model for a few steps, and prints PyTorch's own figures as JSON. See --help."""

import argparse
import contextlib
import json
import os
import subprocess
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("model", choices=["mlp", "conv", "gpt", "llama"])
parser.add_argument(
    "--optimizer", default="adamw", choices=["sgd", "adamw", "fused", "8-bit", "none"]
)
parser.add_argument("--loop", default="plain", choices=["plain", "trainer", "lightning"])
parser.add_argument("--parallel", choices=["ddp", "fsdp", "fsdp1"])
for name, default in {"batch": 4, "length": 64, "width": 256, "layers": 4, "steps": 3}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
parser.add_argument("--long-step", type=int, help="this one's sequences are four times as long")
for name in ("autocast", "bfloat16", "checkpointing", "no-grad", "frozen", "compile", "graph"):
    parser.add_argument(f"--{name}", action="store_true")
parser.add_argument("--refusal", action="store_true", help="end by asking for more than the card")
parser.add_argument("--surveyed", metavar="GPUTRACE", help="and go on asking until that was seen")
options = parser.parse_args()
WIDTH, VOCABULARY = options.width, 8000


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, 8, -1)).permute(2, 0, 3, 1, 4)
        weights = functional.softmax(q @ k.transpose(2, 3), -1, dtype=torch.float32).to(q.dtype)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(options.layers))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if options.checkpointing else block(x)
        return self.head(x)


class EightBitAdam(torch.optim.Optimizer):
    """Has the state of an 8-bit Adam. Those that exist need a real GPU for their kernels."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            for moment in {"first", "second"} - set(self.state[parameter]):
                self.state[parameter][moment] = torch.zeros_like(parameter, dtype=torch.uint8)
            parameter.add_(parameter.grad, alpha=-1e-3)


def build():
    """Each comes to the GPU in another way."""
    if options.model == "mlp":
        layers = [[nn.Linear(WIDTH, WIDTH), nn.ReLU()] for _ in range(options.layers)]
        return nn.Sequential(*sum(layers, []), nn.Linear(WIDTH, 10)).cuda()
    if options.model == "conv":
        torch.backends.cudnn.enabled = "GPUSIM_STATE" not in os.environ
        stages = [
            [nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU()]
            for a, b in [(3, 32), (32, 64), (64, 300)]
        ]
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(300, 10)
        return nn.Sequential(*sum(stages, []), *head).to("cuda")
    if options.model == "llama":
        from transformers import LlamaConfig, LlamaForCausalLM
    with torch.device("cuda"):
        if options.model == "gpt":
            return Gpt()
        sizes = VOCABULARY, WIDTH, WIDTH * 11 // 4, options.layers, 8
        llama = LlamaForCausalLM(LlamaConfig(*sizes, attn_implementation="eager", use_cache=False))
    if options.checkpointing:
        llama.gradient_checkpointing_enable({"use_reentrant": False})
    return llama


def spread(model):
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    model = model()
    if options.parallel == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    from torch.distributed import fsdp

    if options.parallel == "fsdp1":
        policy = fsdp.wrap.ModuleWrapPolicy({Block})
        return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy)
    for layer in model.blocks if options.model == "gpt" else model.model.layers:
        fsdp.fully_shard(layer)
    return fsdp.fully_shard(model)


def make_optimizer(model):
    return {
        "sgd": lambda them: torch.optim.SGD(them, 0.01, momentum=0.9),
        "adamw": lambda them: torch.optim.AdamW(them, capturable=options.graph),
        "fused": lambda them: torch.optim.AdamW(them, fused=True),
        "8-bit": EightBitAdam,
        "none": lambda them: None,
    }[options.optimizer](model.parameters())


def loss_of(model, step):
    length = options.length * (4 if step == options.long_step else 1)
    with torch.autocast("cuda", torch.float16, enabled=options.autocast):
        if options.model in ("mlp", "conv"):
            shape = (WIDTH,) if options.model == "mlp" else (3, 32, 32)
            return model(torch.randn(options.batch, *shape, device="cuda")).float().sum()
        ids = torch.randint(VOCABULARY, (options.batch, length), device="cuda")
        if options.model == "llama":
            return model(ids, labels=ids).loss
        return functional.cross_entropy(model(ids).flatten(0, 1).float(), ids.flatten())


def bytes_of(tensors):
    local = [getattr(each, "_local_tensor", each) for each in tensors if torch.is_tensor(each)]
    storages = [each.untyped_storage() for each in local if each.is_cuda]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def was_surveyed():
    dump = subprocess.run([options.surveyed, "dump"], stdout=subprocess.PIPE, text=True).stdout
    return " survey " in dump.partition(" refuse call=torch.cuda.allocate")[2]


def finish(model, optimizer, **figures):
    """Is called after an optimizer's step, while the gradients are there."""
    state = optimizer.state.values() if optimizer else []
    figures.update(
        parameters=bytes_of(model.parameters()),
        gradients=bytes_of(parameter.grad for parameter in model.parameters()),
        optimizer=bytes_of(value for each in state for value in each.values()),
        buffers=bytes_of(model.buffers()),
        allocated=torch.cuda.memory_allocated(),
        reserved=torch.cuda.memory_reserved(),
        peak=torch.cuda.max_memory_allocated(),
    )
    while options.refusal or options.surveyed:
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            torch.empty(1 << 42, dtype=torch.uint8, device="cuda")
        figures["reserved"] = torch.cuda.memory_reserved()
        if not options.surveyed or was_surveyed():
            break
        time.sleep(1)
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(figures), flush=True)
    if options.parallel:
        dist.barrier()
    os._exit(int(bool(options.refusal or options.surveyed)))


def train(model):
    if options.frozen:
        for block in model.blocks:
            block.mlp.requires_grad_(False)
    optimizer = make_optimizer(model)
    called = torch.compile(model) if options.compile else model

    def run(step):
        if optimizer:
            optimizer.zero_grad()
        with torch.set_grad_enabled(not options.no_grad):
            loss = loss_of(called, step)
        if optimizer:
            loss.backward()
            optimizer.step()

    times = []
    with torch.cuda.stream(torch.cuda.Stream() if options.graph else None):
        for step in range(1, options.steps + 1):
            start = time.perf_counter()
            run(step)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
    if options.graph:
        optimizer.zero_grad()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            run(0)
        graph.replay()
    finish(model, optimizer, seconds=sorted(times)[len(times) // 2])


def train_with_trainer(model):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Finish(TrainerCallback):
        def on_optimizer_step(self, args, state, control, optimizer, **_):
            if state.global_step + 1 == options.steps:
                finish(model, optimizer)

    ids = torch.arange(options.length)
    rows = [{"input_ids": ids, "labels": ids}] * options.batch * options.steps
    settings = TrainingArguments(
        "out", per_device_train_batch_size=options.batch, report_to=[], disable_tqdm=True
    )
    optimizers = make_optimizer(model), None
    Trainer(model, settings, train_dataset=rows, optimizers=optimizers, callbacks=[Finish]).train()


def train_with_lightning(model):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = model.cpu()

        def training_step(self, batch, index):
            return loss_of(self.net, index + 1)

        def configure_optimizers(self):
            return make_optimizer(self)

        def on_train_batch_end(self, outputs, batch, index):
            if index + 1 == options.steps:
                finish(self, self.trainer.optimizers[0])

    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    lightning.Trainer(accelerator="gpu", devices=1, max_epochs=1, **quiet).fit(Module(), range(100))


def main():
    if options.bfloat16:
        torch.set_default_dtype(torch.bfloat16)
    loop = {"plain": train, "trainer": train_with_trainer, "lightning": train_with_lightning}
    loop[options.loop](spread(build) if options.parallel else build())


main()
