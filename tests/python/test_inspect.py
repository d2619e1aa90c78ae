import json
import pickle

import pytest

import ridgeline
from ridgeline.patterns import Hint, Match


@pytest.fixture
def register():
    names = set()

    def add(name, root, match):
        ridgeline.register_pattern(name, root, match)
        names.add(name)

    yield add
    for name in names:
        ridgeline.unregister_pattern(name)


def test_says_what_the_command_says(examples, command):
    config = examples / "mixtral-8x7b.json"
    result = ridgeline.inspect(config, cached_tokens="8k")
    printed = command("inspect", config, "--cached-tokens", "8k", "--format", "json").stdout
    assert result.to_dict() == json.loads(printed)
    assert (result.workload, result.phase, result.structure.depth) == ("llm", "decode", 32)
    experts = next(p for p in result.patterns if p.name == "experts")
    assert (experts.count, experts.attributes) == (32, {"experts": 8, "per_token": 2})
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_a_pattern_in_python_walks_the_graph_and_prices_a_hint(examples, register):
    def widening(up):
        (rows, columns), activation = up.weight_shapes[0], up.sink()
        if rows <= columns or activation is None or activation.op != "ActMul":
            return None
        assert activation.source("Linear") == up
        hint = Hint("{n} of them write {bytes}", saved_bytes=up.result_bytes)
        return Match([up, activation], {"it widens": 0.5, "a gate follows": 0.5}, [hint])

    register("widening", "Linear", widening)
    result = ridgeline.inspect(examples / "llama-3.1-8b.json")
    found = next(p for p in result.patterns if p.name == "widening")
    assert (found.count, found.confidence, found.nodes_per_match[0]) == (32, 0.75, 2)
    assert found.hints[0].text == "32 of them write 896 KiB"  # 32 x 14,336 x 2 bytes


def test_a_node_cannot_outlive_its_match(tiny, register):
    kept = []
    register("keeper", ["RoPE"], kept.append)
    ridgeline.inspect(tiny)
    with pytest.raises(ValueError, match="outlived"):
        kept[0].sink()


@pytest.mark.parametrize(
    ("match", "message"),
    [(lambda node: True, "returned True"), (lambda node: Match([node], {"sure": 2}), "weight 2")],
)
def test_a_faulty_pattern_is_named(tiny, register, match, message):
    register("faulty", "RoPE", match)
    with pytest.raises(ValueError, match=message):
        ridgeline.inspect(tiny)


def test_an_unknown_op_is_refused_and_registers_nothing():
    with pytest.raises(ValueError, match="did you mean 'Linear'"):
        ridgeline.register_pattern("typo", "Liner", lambda node: None)
    assert "typo" not in ridgeline.pattern_names()


def test_each_module_of_a_capture_has_a_role_and_a_phase():
    import torch
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=100,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    result = ridgeline.inspect(
        transformers.LlamaForCausalLM(config), torch.ones(1, 5, dtype=torch.long)
    )
    calls = {call.path: call for call in result.context}
    roles = {
        "": "model",
        "model": "transformer_stack",
        "model.embed_tokens": "embedding",
        "model.layers.1": "transformer_layer",
        "model.layers.1.self_attn": "attention",
        "model.layers.1.self_attn.k_proj": "projection",
        "model.layers.1.mlp": "mlp",
        "model.layers.1.mlp.act_fn": "activation",
        "model.norm": "normalization",
        "lm_head": "head",
    }
    assert {path: calls[path].role for path in roles} == roles
    up = calls["model.layers.0.mlp.up_proj"]
    assert (up.type, up.input_shapes, up.output_shapes) == ("Linear", [[1, 5, 32]], [[1, 5, 64]])
    assert up.phase == "prefill"
    modules = {module.path: module for module in result.structure.modules}
    assert modules["model.layers.*.mlp.up_proj"].parameters == 2 * 32 * 64
    assert modules["model.layers.*"].type == "LlamaDecoderLayer"


@pytest.mark.parametrize(("cached", "fresh", "phase"), [(0, 5, "prefill"), (5, 1, "decode")])
def test_a_captured_latent_cache_is_a_kv_cache(cached, fresh, phase):
    import torch
    import transformers

    config = transformers.DeepseekV3Config(
        vocab_size=100,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        q_lora_rank=24,
        kv_lora_rank=20,
        qk_rope_head_dim=8,
    )
    model = transformers.DeepseekV3ForCausalLM(config).eval()
    with torch.no_grad():
        past = model(torch.ones(1, cached, dtype=torch.long)).past_key_values if cached else None
    trace = ridgeline.capture(model, torch.ones(1, fresh, dtype=torch.long), past_key_values=past)
    assert ridgeline.analyze(trace).storage.kv_cache_bytes == 2 * (cached + fresh) * (20 + 8) * 4
    assert ridgeline.inspect(trace).phase == phase
