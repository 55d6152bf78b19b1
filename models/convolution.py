"""The one convolution, and its transpose, for every model.

Images are NHWC, and both compute in the kernel's type.
"""

import jax
from flax import nnx
from jaxtyping import Array, Float

__all__ = ["Conv", "ConvTranspose", "conv", "conv_transpose"]

Images = Float[Array, "batch height width channels"]
Kernel = Float[Array, "rows columns inputs outputs"]


def conv(images: Images, kernel: Kernel, *, stride: int = 1, padding: int = 0) -> Images:
    """Cross-correlates zero-padded images with a kernel of shape (rows, columns, in, out)."""
    return jax.lax.conv_general_dilated(
        images.astype(kernel.dtype),
        kernel,
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


def conv_transpose(
    images: Images, kernel: Kernel, *, stride: int = 1, padding: int = 0, output_padding: int = 0
) -> Images:
    """The transpose of `conv` with the same kernel, whose shape is (rows, columns, out, in).

    A side of n becomes (n - 1) * stride - 2 * padding + kernel size + output_padding.
    """
    if not 0 <= output_padding < stride:
        raise ValueError(f"output_padding must be from 0 to {stride - 1}, got {output_padding}")
    size = (
        (side - 1) * stride - 2 * padding + taps + output_padding
        for side, taps in zip(images.shape[1:3], kernel.shape[:2], strict=True)
    )
    result = jax.ShapeDtypeStruct((len(images), *size, kernel.shape[2]), kernel.dtype)
    transpose = jax.linear_transpose(
        lambda x: conv(x, kernel, stride=stride, padding=padding), result
    )
    return transpose(images.astype(kernel.dtype))[0]


class Conv(nnx.Module):
    """`conv` with a square kernel and an optional bias."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: int,
        *,
        stride: int = 1,
        padding: int = 0,
        use_bias: bool = True,
        kernel_init: nnx.Initializer = nnx.initializers.lecun_normal(),
        bias_init: nnx.Initializer = nnx.initializers.zeros,
        rngs: nnx.Rngs,
    ) -> None:
        shape = (kernel_size, kernel_size, in_features, out_features)
        self.kernel = nnx.Param(kernel_init(rngs.params(), shape))
        self.bias = nnx.Param(bias_init(rngs.params(), (out_features,))) if use_bias else None
        self.stride, self.padding = stride, padding

    def __call__(self, images: Images) -> Images:
        result = conv(images, self.kernel[...], stride=self.stride, padding=self.padding)
        return _add_bias(result, self.bias)


class ConvTranspose(nnx.Module):
    """`conv_transpose` with a square kernel and an optional bias."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel_size: int,
        *,
        stride: int = 1,
        padding: int = 0,
        output_padding: int = 0,
        use_bias: bool = True,
        kernel_init: nnx.Initializer = nnx.initializers.lecun_normal(in_axis=-1, out_axis=-2),
        bias_init: nnx.Initializer = nnx.initializers.zeros,
        rngs: nnx.Rngs,
    ) -> None:
        shape = (kernel_size, kernel_size, out_features, in_features)
        self.kernel = nnx.Param(kernel_init(rngs.params(), shape))
        self.bias = nnx.Param(bias_init(rngs.params(), (out_features,))) if use_bias else None
        self.stride, self.padding, self.output_padding = stride, padding, output_padding

    def __call__(self, images: Images) -> Images:
        result = conv_transpose(
            images,
            self.kernel[...],
            stride=self.stride,
            padding=self.padding,
            output_padding=self.output_padding,
        )
        return _add_bias(result, self.bias)


def _add_bias(images: Images, bias: nnx.Param[Float[Array, " channels"]] | None) -> Images:
    return images if bias is None else images + bias[None, None, None]
