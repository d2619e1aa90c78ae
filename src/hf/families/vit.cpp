#include "ridgeline/hf/family.hpp"
#include "ridgeline/hf/vision.hpp"

namespace ridgeline::hf {
namespace {

Graph vit(const Config& config) {
  Dimensions d = read_dimensions(
      config,
      {.hidden = 768, .ffn = 3072, .layers = 12, .heads = 12, .activation = Function::Gelu});
  d.kv_heads = d.heads;
  PatchSpec patches = read_patches(config, 224, 16);
  patches.bias = patches.class_token = true;
  AttentionSpec attention =
      d.classic_attention({"attention.attention.query", "attention.attention.key",
                           "attention.attention.value", "attention.output.dense"});
  attention.qkv_bias = config.flag("qkv_bias", true);
  VisionEncoder encoder(config, patches, d.hidden, "vit", "encoder.layer", {.norm = layer_norm},
                        "");
  encoder.add(attention, d.classic_mlp("", "intermediate.dense", "output.dense"), d.layers);
  const Count pooled = config.count("pooler_output_size", d.hidden);
  return encoder.finish([&](TensorId x) {
    Builder& b = encoder.builder();
    const std::string name = config.architecture();
    x = b.norm(x, layer_norm, "Final_Norm");
    if (name.ends_with("ForMaskedImageModeling")) {
      const Count stride = config.count("encoder_stride", 16);
      b.weight("mask_token", {d.hidden});
      return b.linear("Decoder", b.view(x, {per_image(patches.patches()), d.hidden}),
                      {"decoder", stride * stride * patches.channels, true});
    }
    x = one_position(b, x, Symbol::Images);
    if (name.ends_with("ForImageClassification")) {
      const Count labels = read_labels(config);
      return labels ? b.linear("Classifier", x, {"classifier", labels, true}) : x;
    }
    x = b.linear("Pooler", x, {"pooler.dense", pooled, true});
    b.last_node().flops_per_element =
        flops_per_element(read_activation(config, "pooler_act", Function::Tanh));
    return x;
  });
}

const Family vit_family("vit", vit);

}  // namespace
}  // namespace ridgeline::hf
