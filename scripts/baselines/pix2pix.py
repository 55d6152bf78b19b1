"""pix2pix with the U-Net and batch norm, which rules out microbatches."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from baselines.base import Baseline, Tensors, channels_first


class Pix2Pix(Baseline):
    compiled_parts = ("_generate", "_judge")

    def __init__(self, config: Any, weights: Tensors, *, careful: bool) -> None:
        super().__init__(config, weights, careful=careful)
        self._adam = {
            network: torch.optim.Adam(
                self.under(network), config.learning_rate, (config.beta1, 0.999), fused=True
            )
            for network in ("discriminator", "generator")
        }

    def step(self, batch: Tensors, *, update: bool = True) -> float:
        source, target = channels_first(batch["input"]), channels_first(batch["target"])
        fake = self._generate(source)

        def descend(network: str, loss: Tensor) -> float:
            self._adam[network].zero_grad()
            loss.backward(inputs=self.under(network))
            if update:
                self._adam[network].step()
            return loss.item()

        d_fake = functional.softplus(self._judge(source, fake.detach())).mean()
        d_real = functional.softplus(-self._judge(source, target)).mean()
        d_loss = descend("discriminator", (d_fake + d_real) / 2)
        g_gan = functional.softplus(-self._judge(source, fake)).mean()
        l1 = functional.l1_loss(fake, target)
        return d_loss + descend("generator", g_gan + self.config.lambda_l1 * l1)

    def _generate(self, x: Tensor) -> Tensor:
        innermost = self.config.levels - 1

        def down(level: int, x: Tensor) -> Tensor:
            x = functional.leaky_relu(x, 0.2) if level else x
            return self._layer(f"generator/down/{level}", functional.conv2d, x, 2)

        def up(level: int, *joined: Tensor) -> Tensor:
            x = torch.cat(joined, dim=1).relu_()
            x = self._layer(f"generator/up/{level}", functional.conv_transpose2d, x, 2)
            return functional.dropout(x, self.config.dropout) if 4 <= level < innermost else x

        skips = []
        for level in range(innermost + 1):
            skips.append(x := self.block(down, level, x))
        x = self.block(up, innermost, x)
        for level in reversed(range(innermost)):
            x = self.block(up, level, skips[level], x)
        return x.tanh()

    def _judge(self, source: Tensor, image: Tensor) -> Tensor:
        depth = self.config.discriminator_layers

        def layer(index: int, x: Tensor) -> Tensor:
            name, stride = f"discriminator/layers/{index}", 2 if index < depth else 1
            x = self._layer(name, functional.conv2d, x, stride)
            return functional.leaky_relu_(x, 0.2) if index <= depth else x

        x = torch.cat([source, image], dim=1)
        for index in range(depth + 2):
            x = self.block(layer, index, x)
        return x

    def _layer(self, name: str, convolve: Any, x: Tensor, stride: int) -> Tensor:
        w = self.w
        x = convolve(x, w[f"{name}/conv/kernel"], w.get(f"{name}/conv/bias"), stride, 1)
        if f"{name}/norm/scale" not in w:
            return x
        scale, bias = w[f"{name}/norm/scale"], w[f"{name}/norm/bias"]
        return functional.batch_norm(x, None, None, scale, bias, training=True)
