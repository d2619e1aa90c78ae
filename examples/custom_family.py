"""Adds a model family from Python, and analyses a config of it."""

import ridgeline
from ridgeline import blocks


def parse_tern(config: blocks.Config) -> blocks.Graph:
    """Tern is Llama with per-head Q/K norms, and routed experts in every second layer."""
    defaults = blocks.Dimensions(vocab=32000, hidden=2048, ffn=5632, layers=24, heads=16)
    sizes = blocks.read_dimensions(config, defaults)
    attention = sizes.attention().replace(qk_norm=blocks.QkNorm.PER_HEAD)
    experts = blocks.ExpertsSpec(
        total=config.count("num_experts"),
        per_token=config.count("num_experts_per_tok", 2),
        expert=sizes.mlp(),
    )
    decoder = blocks.Decoder(config, sizes)
    for layer in range(sizes.layers):
        decoder.add([attention, experts if layer % 2 else sizes.mlp()])
    return decoder.finish()


ridgeline.register_family("tern", parse_tern)

TERN = {
    "model_type": "tern",
    "vocab_size": 1000,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_experts": 8,
}

print(ridgeline.analyze(TERN, input_tokens=16))
