"""Hugging Face's Flax models, in training mode."""

from typing import Any

import jax
import jax.numpy as jnp
import transformers

from ._problem import Problem, cross_entropy, integers, normal, weights


def _weights(model: Any) -> Any:
    return weights(lambda key: model.init_weights(key, model.input_shape))


def bert() -> Problem:
    """Masked language modelling, with dropout."""
    config = transformers.BertConfig(
        hidden_size=256, num_hidden_layers=2, num_attention_heads=4, intermediate_size=1024
    )
    model = transformers.FlaxBertForMaskedLM(config, _do_init=False)

    def loss(params: Any, batch: Any) -> jax.Array:
        tokens, labels, key = batch
        output = model(tokens, params=params, dropout_rng=key, train=True)
        return cross_entropy(output.logits, labels)

    tokens, labels = integers(config.vocab_size, 2, 8, 512)
    return Problem(loss, _weights(model), (tokens, labels, jax.random.key(1)))


def llama() -> Problem:
    config = transformers.LlamaConfig(
        vocab_size=8000,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=2,
        num_attention_heads=8,
        num_key_value_heads=4,
    )
    model = transformers.FlaxLlamaForCausalLM(config, _do_init=False)

    def loss(params: Any, tokens: Any) -> jax.Array:
        return cross_entropy(model(tokens[:, :-1], params=params, train=True).logits, tokens[:, 1:])

    return Problem(loss, _weights(model), integers(config.vocab_size, 4, 1025))


def whisper() -> Problem:
    """Thirty seconds of speech an example."""
    config = transformers.WhisperConfig(
        d_model=192, encoder_layers=2, decoder_layers=1, encoder_ffn_dim=768, decoder_ffn_dim=768
    )
    model = transformers.FlaxWhisperForConditionalGeneration(config, _do_init=False)

    def loss(params: Any, batch: Any) -> jax.Array:
        speech, tokens = batch
        output = model(speech, tokens[:, :-1], params=params, train=True)
        return cross_entropy(output.logits, tokens[:, 1:])

    return Problem(
        loss, _weights(model), (normal(4, 80, 3000), integers(config.vocab_size, 4, 129))
    )


def clip() -> Problem:
    """A contrastive loss, in which every image sees every caption."""
    tower = {
        "hidden_size": 128,
        "intermediate_size": 512,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    config = transformers.CLIPConfig(
        text_config=tower | {"vocab_size": 8000}, vision_config=tower | {"patch_size": 16}
    )
    model = transformers.FlaxCLIPModel(config, _do_init=False)

    def loss(params: Any, batch: Any) -> jax.Array:
        logits = model(*batch, params=params, train=True).logits_per_image
        pairs = jnp.arange(len(logits))
        return cross_entropy(logits, pairs) + cross_entropy(logits.T, pairs)

    return Problem(loss, _weights(model), (integers(8000, 96, 77), normal(96, 3, 224, 224)))


def resnet() -> Problem:
    """Bottleneck blocks, with batch norm over the whole batch."""
    config = transformers.ResNetConfig(
        embedding_size=32, hidden_sizes=[128, 256, 512], depths=[2, 2, 2], num_labels=100
    )
    model = transformers.FlaxResNetForImageClassification(config, _do_init=False)
    variables = _weights(model)

    def loss(params: Any, batch: Any) -> jax.Array:
        images, labels = batch
        output, _ = model(images, params={**variables, "params": params}, train=True)
        return cross_entropy(output.logits, labels)

    return Problem(loss, variables["params"], (normal(32, 3, 224, 224), integers(100, 32)))
