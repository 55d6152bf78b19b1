"""CapsNet in NumPy float64, from the paper's equations, with every vote and logit held."""

import numpy as np

from tests.oracles import conv


def squash(s):
    length = np.linalg.norm(s, axis=-1, keepdims=True)
    return s * length / (1 + length**2)


def route(inputs, weights, rounds, bias=0, leaky=False):
    votes = np.einsum("ijde,bie->bijd", np.float64(weights), np.float64(inputs))
    logits = np.zeros(votes.shape[:3])
    for _ in range(rounds):
        couplings = np.exp(logits) / (np.exp(logits).sum(2, keepdims=True) + leaky)
        outputs = squash((couplings[..., None] * votes).sum(1) + bias)
        logits = logits + (votes * outputs[:, None]).sum(-1)
    return outputs


def losses(w, batch, config):
    """The margin loss and the reconstruction's error, each a mean over the examples."""
    padding, width = config.padding_pixels, config.primary_width
    x = np.float64(batch["image"])
    if config.standardize:
        x = np.stack([(image - image.mean()) / np.sqrt(image.var() + 1e-5) for image in x])
    x = np.maximum(conv(x, w["conv/kernel"], 1, padding) + w["conv/bias"], 0)
    x = conv(x, w["primary/conv/kernel"], 2, padding) + w["primary/conv/bias"]
    primary = [
        x[:, row, column, kind * width : (kind + 1) * width]
        for kind, row, column in np.ndindex(config.primary_types, *x.shape[1:3])
    ]
    capsules = squash(np.stack(primary, axis=1))
    for layer in range(config.hidden_layers + 1):
        weights, bias = w[f"routed/{layer}/weights"], w.get(f"routed/{layer}/bias", 0)
        capsules = route(capsules, weights, config.routing_rounds, bias, config.leaky)
    length, present = np.linalg.norm(capsules, axis=-1), batch["present"]
    margin = present * np.maximum(0, 0.9 - length) ** 2
    margin += 0.5 * (1 - present) * np.maximum(0, length - 0.1) ** 2
    error = 0
    for target in range(config.num_targets):
        y = (capsules * batch["masks"][:, target, :, None]).reshape(len(x), -1)
        for layer in range(3):
            y = y @ w[f"decoder/layers/{layer}/kernel"] + w[f"decoder/layers/{layer}/bias"]
            y = np.maximum(y, 0) if layer < 2 else 1 / (1 + np.exp(-y))
        error += ((y - batch["parts"][:, target].reshape(len(x), -1)) ** 2).sum()
    return {"margin": margin.sum() / len(x), "reconstruction": error / len(x)}
