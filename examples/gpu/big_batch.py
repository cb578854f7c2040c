"""The activations of the first step need twice the card. Nothing leaks."""

import torch
from torch import nn

WIDTH, LENGTH, LAYERS = 512, 1024, 24


def main() -> None:
    layer = nn.TransformerEncoderLayer(WIDTH, 8, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, LAYERS).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = 2 * torch.cuda.mem_get_info()[0] // (LAYERS * 12 * LENGTH * WIDTH * 4)
    for _ in range(10):
        loss = model(torch.randn(batch, LENGTH, WIDTH, device="cuda")).mean()  # CULPRIT
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
