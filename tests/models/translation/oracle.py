"""Both models in NumPy float64, from their equations, on one unpadded pair at a time.

Each gives the log-probabilities of all words, and the attention, at every target place.
"""

import numpy as np

EOS, BOS = 0, 2


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def transformer(weights, config, source, target):
    w, width = {path: np.float64(x) for path, x in weights.items()}, config.width

    def embed(side, tokens):
        half = np.arange(width // 2)
        angles = np.arange(len(tokens))[:, None] * 10_000.0 ** (-half / half[-1])
        return w[f"{side}/embedding"][tokens] * width**0.5 + np.hstack(
            [np.sin(angles), np.cos(angles)]
        )

    def add_and_norm(name, n, x, y):
        x = x + y
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * w[f"{name}/scale"][n] + w[f"{name}/offset"][n]

    def attention(name, n, x, memory, causal=False):
        q, k, v = (
            np.split(y @ w[f"{name}/{part}"][n], config.heads, axis=1)
            for y, part in ((x, "query"), (memory, "key"), (memory, "value"))
        )
        future = np.triu(np.full((len(x), len(memory)), -np.inf), 1) if causal else 0
        shares = [
            np.exp(log_softmax(a @ b.T / np.sqrt(a.shape[1]) + future))
            for a, b in zip(q, k, strict=True)
        ]
        mixed = np.hstack([p @ values for p, values in zip(shares, v, strict=True)])
        return add_and_norm(name, n, x, mixed @ w[f"{name}/out"][n]), np.mean(shares, 0)

    def feed_forward(name, n, x):
        y = x @ w[f"{name}/up"][n] + w[f"{name}/up_bias"][n]
        y = np.maximum(y, 0.2 * y) @ w[f"{name}/down"][n] + w[f"{name}/down_bias"][n]
        return add_and_norm(name, n, x, y)

    x, y = embed("source", [BOS, *source, EOS]), embed("target", [BOS, *target])
    for n in range(config.layers):
        x = feed_forward("source/feed_forward", n, attention("source/attention", n, x, x)[0])
    for n in range(config.layers):
        y, _ = attention("target/attention", n, y, y, causal=True)
        y, shares = attention("target/source_attention", n, y, x)
        y = feed_forward("target/feed_forward", n, y)
    return log_softmax(y @ w["target/embedding"].T), shares[:, 1:]


def rnnsearch(weights, config, source, target):
    w, hidden = {path: np.float64(x) for path, x in weights.items()}, config.hidden_size

    def gru(name, h, x, context=(0, 0, 0)):
        w_r, w_z, w_h = np.split(w[f"{name}/from_input"], 3, axis=1)
        u_r, u_z = np.split(w[f"{name}/to_gates"], 2, axis=1)
        r = 1 / (1 + np.exp(-(x @ w_r + h @ u_r + context[0])))
        z = 1 / (1 + np.exp(-(x @ w_z + h @ u_z + context[1])))
        new = np.tanh(
            x @ w_h + w[f"{name}/bias"] + (r * h) @ w[f"{name}/to_candidate"] + context[2]
        )
        return z * new + (1 - z) * h

    def states(name, words):
        h = np.zeros(hidden)
        return [h := gru(name, h, x) for x in words]

    words = w["encoder/embedding/table"][[*source, EOS]] + w["encoder/embedding/bias"]
    backward = states("encoder/backward", words[::-1])[::-1]
    annotations = np.hstack([states("encoder/forward", words), backward])
    s = np.tanh(backward[0] @ w["to_start"] + w["start_bias"])
    previous, results, shares = np.zeros(config.embedding_size), [], []
    for token in [*target, EOS]:
        energy = np.tanh(
            annotations @ w["attention/from_annotation"] + s @ w["attention/from_state"]
        )
        shares.append(np.exp(log_softmax(energy @ w["attention/to_score"])))
        c = shares[-1] @ annotations
        t = c @ w["readout/from_context"] + s @ w["readout/from_state"] + w["readout/bias"]
        t = t + previous @ w["readout/from_word"]
        t = np.maximum(t[0::2], t[1::2]) @ w["readout/narrow"]
        results.append(log_softmax(w["readout/words"] @ t + w["readout/word_bias"]))
        previous = w["embedding/table"][token] + w["embedding/bias"]
        s = gru("gru", s, previous, np.split(c @ w["from_context"], 3))
    return np.array(results), np.array(shares)
