"""CapsNet in eager PyTorch, with einsum routing: the baseline for `benchmark.py capsnet`.

It needs only PyTorch. It prints its parameter count. Then, for each line on standard input, it
runs one training step and prints the seconds that it took.
"""

import argparse
import sys
import time

import torch
from torch import Tensor, nn
from torch.nn import functional


def squash(s: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(s, dim=-1, keepdim=True)
    return s * length / (1 + length**2)


class CapsNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 256, 9)
        self.primary = nn.Conv2d(256, 256, 9, stride=2)
        self.weights = nn.Parameter(0.1 * torch.randn(1152, 10, 16, 8))
        self.decoder = nn.Sequential(
            nn.Linear(160, 512),
            nn.ReLU(inplace=True),
            nn.Linear(512, 1024),
            nn.ReLU(inplace=True),
            nn.Linear(1024, 784),
            nn.Sigmoid(),
        )

    def loss(self, images: Tensor, present: Tensor) -> Tensor:
        maps = self.primary(functional.relu(self.conv(images), inplace=True))
        inputs = squash(maps.reshape(-1, 32, 8, 36).transpose(2, 3).reshape(-1, 1152, 8))
        # Laid out once so that every round's einsum is a batched matmul without a copy.
        votes = torch.einsum("ijde,bie->bjid", self.weights, inputs).contiguous()
        logits = votes.new_zeros(votes.shape[:3])
        for remaining in reversed(range(3)):
            outputs = squash(torch.einsum("bji,bjid->bjd", logits.softmax(dim=1), votes))
            if remaining:
                logits = logits + torch.einsum("bjid,bjd->bji", votes, outputs)
        lengths = torch.linalg.vector_norm(outputs, dim=-1)
        margin = present * functional.relu(0.9 - lengths) ** 2
        margin = margin + 0.5 * (1 - present) * functional.relu(lengths - 0.1) ** 2
        drawn = self.decoder((outputs * present[..., None]).flatten(1))
        error = (drawn - images.flatten(1)) ** 2
        return (margin.sum() + 0.0005 * error.sum()) / len(images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch_size", type=int, default=128)
    parser.add_argument("--fused_adam", action="store_true")
    flags = parser.parse_args()
    model = CapsNet()
    adam = torch.optim.Adam(model.parameters(), 1e-3, fused=flags.fused_adam or None)
    print(sum(p.numel() for p in model.parameters()), flush=True)
    images = torch.rand(flags.batch_size, 1, 28, 28)
    present = functional.one_hot(torch.randint(10, (flags.batch_size,)), 10).float()
    for _ in sys.stdin:
        start = time.perf_counter()
        adam.zero_grad()
        torch.autograd.backward(model.loss(images, present))
        adam.step()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
