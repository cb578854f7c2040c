"""Usage: train.py EPOCHS. CPU training with DataLoader workers; prints its memory map."""

import sys
import warnings

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __len__(self):
        return 2048

    def __getitem__(self, index):
        image = torch.rand(3, 32, 32)
        return (image.flip(2) - image.mean()) / image.std(), index % 10


def block(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)


warnings.filterwarnings("ignore", "This DataLoader will create")  # It is pinned to one core.
torch.manual_seed(0)
model = nn.Sequential(*block(3, 32), *block(32, 64), nn.Flatten(), nn.Linear(4096, 10))
optimizer = torch.optim.Adam(model.parameters())
loader = DataLoader(Images(), batch_size=64, num_workers=2)
for _ in range(int(sys.argv[1])):
    for images, labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
with open("/proc/self/smaps") as mappings:
    print(mappings.read())
