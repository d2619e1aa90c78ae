#!/usr/bin/env python3
"""Captures torchvision's models and many transformers families, and compares the matmul FLOPs of
each with torch.utils.flop_counter. Give parts of names to run only those. Downloads nothing."""

import sys
import warnings
from collections import Counter
from functools import partial

import torch
import torchvision
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.flop_counter import FlopCounterMode

import ridgeline

FAMILIES = {
    "text": "llama mistral mixtral qwen2 qwen3 qwen2_moe qwen3_moe qwen3_next gemma gemma2 "
    "gemma3_text phi phi3 gpt2 gptj gpt_neox gpt_bigcode gpt_oss opt bloom falcon mpt olmo2 olmoe "
    "cohere granite starcoder2 stablelm deepseek_v3 glm4 mamba bert roberta distilbert albert "
    "electra deberta-v2 mpnet modernbert",
    "translation": "t5 bart marian pegasus",
    "image": "vit deit beit dinov2 swin convnext resnet segformer",
    "image and text": "clip siglip",
    "speech": "whisper",
    "waveform": "wav2vec2 hubert",
}

# Sizes that let the counter run on real weights. Each applies where a config has it as a number.
SMALL = {
    64: "hidden_size d_model n_embd dim embedding_size word_embed_proj_dim pooler_hidden_size",
    128: "intermediate_size d_ff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim",
    32: "moe_intermediate_size shared_expert_intermediate_size q_lora_rank kv_lora_rank",
    16: "head_dim d_kv rotary_dim",
    8: "num_experts num_local_experts n_routed_experts",
    4: "num_hidden_layers num_layers num_decoder_layers encoder_layers decoder_layers "
    "num_attention_heads num_key_value_heads encoder_attention_heads decoder_attention_heads",
    2: "num_experts_per_tok",
    1: "n_group topk_group",
}


def small_config(config):
    """The config's settings, made small."""
    settings = {name: size for size, names in SMALL.items() for name in names.split()}
    given = config.to_dict()
    if "qk_rope_head_dim" in given:  # Latent attention derives it.
        del settings["head_dim"]
    changes = {}
    for name, size in settings.items():
        name = config.attribute_map.get(name, name)
        if isinstance(given.get(name), int) and "depths" not in given:
            changes[name] = size
    for name in ("text_config", "vision_config"):
        if name in given:
            changes[name] = small_config(getattr(config, name))
    return changes


def family(name, kind):
    default = transformers.AutoConfig.for_model(name)
    config = transformers.AutoConfig.for_model(name, **small_config(default))
    model = transformers.AutoModel.from_config(config).eval()
    with torch.device("meta"):
        weightless = transformers.AutoModel.from_config(config)
    tokens = torch.arange(4, 28).view(2, 12)
    image = torch.rand(2, 3, 224, 224)
    inputs = {
        "text": {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)},
        "translation": {"input_ids": tokens, "decoder_input_ids": tokens[:, :5].clone()},
        "image": {"pixel_values": image},
        "image and text": {"input_ids": tokens, "pixel_values": image},
        "speech": {"input_features": torch.rand(2, 80, 3000), "decoder_input_ids": tokens},
        "waveform": {"input_values": torch.rand(1, 4000)},
    }[kind]
    return weightless, model, (), inputs


def without_weights(build):
    """Some constructors compute with tensors, so only the parameters go on the meta device."""

    def on_meta(module, name, parameter):
        return torch.nn.Parameter(parameter.to("meta"), requires_grad=False)

    with register_module_parameter_registration_hook(on_meta):
        return build().eval().to("meta")


def vision_model(name):
    models = torchvision.models
    build = partial(models.get_model, name, weights=None)
    if name in models.list_models(models.detection):  # What they run depends on their scores.
        small = {"min_size": 128, "rpn_post_nms_top_n_test": 8} if "ssd" not in name else {}
        model = build(weights_backbone=None, **small).eval()
        return model, model, ([torch.rand(3, 128, 128)],), {}
    shapes = [(1, 3, 299, 299) if "inception" in name else (1, 3, 224, 224)]
    if name in models.list_models(models.segmentation):
        build = partial(build, weights_backbone=None)
    elif name in models.list_models(models.video):
        shapes = [(1, 3, 16, 224, 224)]
    elif name in models.list_models(models.optical_flow):
        shapes *= 2
    model = without_weights(build)
    return model, model, tuple(torch.empty(shape, device="meta") for shape in shapes), {}


def counted_by_torch(model, args, kwargs):
    """The counter has no formula for the CPU's fused attention, so that is turned off."""
    torch.backends.mha.set_fastpath_enabled(False)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(*args, **kwargs)
    torch.backends.mha.set_fastpath_enabled(True)
    return counter.get_total_flops()


def compare(build):
    """The route, and what is wrong if anything is."""
    torch.manual_seed(0)
    captured, reference, args, kwargs = build()
    capture = ridgeline.capture(captured, *args, **kwargs)
    analysis = ridgeline.analyze(capture)
    # Nor has it one for grouped products.
    grouped = sum(row.flops * row.count for row in analysis.layers if row.op == "Experts")
    ours = analysis.totals.matmul_flops - grouped
    theirs = counted_by_torch(reference, args, kwargs)
    if ours != theirs:
        return capture.route, f"{ours:,} FLOPs against PyTorch's {theirs:,}"
    if analysis.model.parameters != sum(p.numel() for p in reference.parameters()):
        return capture.route, "the parameters differ"
    if analysis.unknown_ops:
        return capture.route, f"no rule for {', '.join(analysis.unknown_ops)}"
    return capture.route, ""


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    cases = [
        ("transformers", name, partial(family, name, kind))
        for kind, names in FAMILIES.items()
        for name in names.split()
    ]
    cases += [
        ("torchvision", n, partial(vision_model, n)) for n in torchvision.models.list_models()
    ]
    tried, agreed, routes = Counter(), Counter(), Counter()
    for library, name, build in cases:
        if sys.argv[1:] and not any(part in f"{library}/{name}" for part in sys.argv[1:]):
            continue
        try:
            route, miss = compare(build)
        except Exception as problem:
            route, miss = "failed", f"{type(problem).__name__}: {problem}".splitlines()[0]
        print(f"{library + '/' + name:52} {route:7} {miss or 'agrees'}", flush=True)
        tried[library] += 1
        agreed[library] += not miss
        routes[route] += 1
    for library in tried:
        print(f"{library}: {agreed[library]} of {tried[library]} agree")
    print("routes:", ", ".join(f"{count} {route}" for route, count in routes.most_common()))
    return 0 if tried and agreed.total() >= 0.95 * tried.total() else 1


if __name__ == "__main__":
    sys.exit(main())
