"""The weights and their gradients fit, and Adam's state does not. The batch is 1 already."""

import torch
from torch import nn

WIDTH = 4096


def main() -> None:
    layers = torch.cuda.mem_get_info()[0] * 3 // 10 // (4 * WIDTH * WIDTH)
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(layers)))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(10):
        model(torch.randn(1, WIDTH, device="cuda")).mean().backward()
        optimizer.step()  # CULPRIT
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
