"""A forward hook keeps each step's activations. They are detached, and still fill the card."""

import torch

WIDTH = 4096

seen: list[torch.Tensor] = []


def watch(module: torch.nn.Module, inputs: object, output: torch.Tensor) -> None:
    seen.append(output.detach())  # KEEPER


def main() -> None:
    layers = torch.nn.Linear(16, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, 1)
    model = torch.nn.Sequential(*layers).cuda()
    model[1].register_forward_hook(watch)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.cuda.mem_get_info()[0] // 100 // (4 * WIDTH)
    for _ in range(1000):
        loss = model(torch.randn(batch, 16, device="cuda")).mean()  # CULPRIT
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
