"""pix2pix in eager PyTorch, with the paper's sizes: the baseline for `benchmark.py pix2pix`.

It needs only PyTorch. For each line on standard input it runs one training step and prints the
seconds that it took.
"""

import argparse
import sys
import time

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS = (64, 128, 256, 512, 512, 512, 512, 512)


class Generator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level, (outer, inner) in enumerate(zip((3, *WIDTHS), WIDTHS, strict=False)):
            first, last = level == 0, level == len(WIDTHS) - 1
            down = nn.Sequential() if first else nn.Sequential(nn.LeakyReLU(0.2))
            down.append(nn.Conv2d(outer, inner, 4, 2, 1, bias=False))
            if not first and not last:
                down.append(nn.BatchNorm2d(inner))
            up = nn.Sequential(
                nn.ReLU(inplace=not last),
                nn.ConvTranspose2d(inner if last else 2 * inner, outer, 4, 2, 1, bias=first),
                nn.Tanh() if first else nn.BatchNorm2d(outer),
            )
            if level >= 4 and not last:
                up.append(nn.Dropout(0.5))
            self.down.append(down)
            self.up.append(up)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        x = self.up[-1](skips.pop())
        for level in reversed(range(len(skips))):
            x = self.up[level](torch.cat([skips[level], x], dim=1))
        return x


def discriminator() -> nn.Module:
    layers = nn.Sequential(nn.Conv2d(6, 64, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True))
    for width, stride in ((128, 2), (256, 2), (512, 1)):
        layers.append(nn.Conv2d(width // 2, width, 4, stride, 1, bias=False))
        layers.append(nn.BatchNorm2d(width))
        layers.append(nn.LeakyReLU(0.2, inplace=True))
    return layers.append(nn.Conv2d(512, 1, 4, 1, 1))


class Trainer:
    def __init__(self, *, fused_adam: bool) -> None:
        self.g, self.d = Generator(), discriminator()
        for module in (*self.g.modules(), *self.d.modules()):
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(module.weight, 0, 0.02)
        self.g_adam, self.d_adam = (
            torch.optim.Adam(network.parameters(), 2e-4, (0.5, 0.999), fused=fused_adam or None)
            for network in (self.g, self.d)
        )

    def step(self, source: Tensor, target: Tensor) -> float:
        fake = self.g(source)

        self.d.requires_grad_(True)
        self.d_adam.zero_grad()
        d_fake = functional.softplus(self.d(torch.cat([source, fake.detach()], dim=1))).mean()
        d_real = functional.softplus(-self.d(torch.cat([source, target], dim=1))).mean()
        d_loss = (d_fake + d_real) / 2
        torch.autograd.backward(d_loss)
        self.d_adam.step()

        self.d.requires_grad_(False)
        self.g_adam.zero_grad()
        g_gan = functional.softplus(-self.d(torch.cat([source, fake], dim=1))).mean()
        g_loss = g_gan + 100 * functional.l1_loss(fake, target)
        torch.autograd.backward(g_loss)
        self.g_adam.step()
        return d_loss.item() + g_loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image_size", type=int, default=256)
    parser.add_argument("--fused_adam", action="store_true")
    flags = parser.parse_args()
    trainer = Trainer(fused_adam=flags.fused_adam)
    print(sum(p.numel() for n in (trainer.g, trainer.d) for p in n.parameters()), flush=True)
    source, target = torch.rand(2, 1, 3, flags.image_size, flags.image_size) * 2 - 1
    for _ in sys.stdin:
        start = time.perf_counter()
        trainer.step(source, target)
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
