"""Usage: launched.py accelerate|lightning [leak]. Trains on ranks that the framework starts."""

import sys

import torch

STEPS = 60
LEAK = sys.argv[2:] == ["leak"]
history = []


def build():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 2048))


def loss_of(model, device):
    output = model(torch.ones(2048, 8, device=device))  # CULPRIT
    if LEAK:
        history.append(output.detach())
    return output.mean()


def with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator()
    model = build()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    for _ in range(STEPS):
        optimizer.zero_grad()
        accelerator.backward(loss_of(model, accelerator.device))
        optimizer.step()
    accelerator.end_training()


def with_lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = build()

        def training_step(self, batch, index):
            return loss_of(self.net, self.device)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    # Its ranks broadcast Python objects, which the simulated GPU cannot do.
    trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, **quiet)
    trainer.fit(Module(), range(STEPS))


{"accelerate": with_accelerate, "lightning": with_lightning}[sys.argv[1]]()
