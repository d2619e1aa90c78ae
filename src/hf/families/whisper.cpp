#include "ridgeline/core/format.hpp"
#include "ridgeline/hf/families/encoder_decoder.hpp"
#include "ridgeline/hf/family.hpp"

namespace ridgeline::hf {
namespace {

Half read_whisper_half(const Config& config, const std::string& side, Count hidden) {
  const std::string heads_key = side + "_attention_heads";
  const Count heads = config.dimension(heads_key, 6);
  if (hidden % heads != 0) throw config[heads_key].unexpected("a divisor of d_model");
  const Dimensions d{.ffn = config.dimension(side + "_ffn_dim", 1536),
                     .heads = heads,
                     .kv_heads = heads,
                     .head_size = hidden / heads,
                     .activation = read_activation(config, "activation_function", Function::Gelu)};
  AttentionSpec attention = d.classic_attention({.o = "self_attn.out_proj"});
  attention.key_bias = false;
  return {attention, d.classic_mlp("", "fc1", "fc2"), read_layer_count(config, side + "_layers", 4),
          layer_norm, "model." + side + ".layers.{}"};
}

TensorId embed_spectrogram(Builder& b, Count bins, Count positions, Count hidden) {
  TensorId x = b.input("input_features", {Dim(2 * positions, Symbol::Starts), bins});
  for (const Count stride : {1, 2}) {
    const Count depth = 3 * b.width(x).size;
    x = b.add(stride == 1 ? "Conv1" : "Conv2",
              {.op = Op::Conv,
               .inputs = {x, b.weight("conv", {hidden, depth}), b.weight("conv.bias", {hidden})},
               .outputs = {b.activation({Dim(2 * positions / stride, Symbol::Starts), hidden})},
               .depth = depth,
               .flops_per_element = flops_per_element(Function::Gelu),
               .biased = 1,
               .detail = Kernel{.rank = 1, .size = 3, .stride = stride}});
  }
  return b.elementwise("Positions", Function::Add,
                       {b.weight("embed_positions", {positions, hidden}), x});
}

TensorId build_audio_classifier(Builder& b, TensorId x, const Config& config, Count layers) {
  b.prefix.clear();
  if (config.flag("use_weighted_layer_sum", false)) b.weight("layer_weights", {layers + 1});
  x = b.linear("Projector", x, {"projector", config.count("classifier_proj_size", 256), true});
  x = b.add("Pool", {.op = Op::Pool,
                     .function = Function::Mean,
                     .inputs = {x},
                     .outputs = {b.activation({Dim(1, Symbol::Starts), b.width(x)})},
                     .flops_per_element = b.shape(x)[0].size});
  return b.linear("Classifier", x, {"classifier", read_labels(config), true});
}

Graph whisper(const Config& original) {
  const Config config = original.with_override("d_model", "hidden_size")
                            .with_override("encoder_layers", "num_hidden_layers")
                            .with_override("encoder_attention_heads", "num_key_value_heads")
                            .with_override("encoder_attention_heads", "num_attention_heads");
  const std::string name = config.architecture();
  const bool has_head = name.empty() || name.ends_with("ForConditionalGeneration");
  const bool classifies = name.ends_with("ForAudioClassification");
  if (!has_head && !classifies && !name.ends_with("Model")) {
    throw unknown_head(
        config, "WhisperForConditionalGeneration, WhisperForAudioClassification, WhisperModel");
  }
  const Count vocab = config.dimension("vocab_size", 51865);
  const Count hidden = config.dimension("d_model", 384);
  const Count sources = config.count("max_source_positions", 1500);
  const Count targets = config.count("max_target_positions", 448);
  const bool tied = config.tied_embeddings(true);
  config.ignore({"use_weighted_layer_sum", "classifier_proj_size"});
  if (config.options().encoder_tokens) {
    config.warn(fmt::format(
        "--encoder-tokens is not used: Whisper's encoder always has {} positions", sources));
  }
  Builder b(config.dtype());
  b.graph().info.context_limit = targets;
  b.prefix = "Enc ";
  b.block([&](TensorId) {
    return embed_spectrogram(b, config.count("num_mel_bins", 80), sources, hidden);
  });
  const Half encoder = read_whisper_half(config, "encoder", hidden);
  const Half decoder = read_whisper_half(config, "decoder", hidden);
  const TensorId source = add_encoder(b, encoder, sources);
  if (classifies) {
    b.block([&](TensorId) { return build_audio_classifier(b, source, config, encoder.layers); });
    return b.finish();
  }

  b.prefix = "Dec ";
  TensorId table = no_tensor;
  b.block([&](TensorId) {
    table = b.weight("embed_tokens", {vocab, hidden});
    return build_embedding(b, b.input("decoder_input_ids", {Dim(1, Symbol::Tokens)}, DType::Int64),
                           {table, b.weight("embed_positions", {targets, hidden})});
  });
  add_cross_decoder(b, decoder, source,
                    {"encoder_attn.q_proj", "encoder_attn.k_proj", "encoder_attn.v_proj",
                     "encoder_attn.out_proj"});
  b.block([&](TensorId x) {
    x = b.norm(x, layer_norm, "Final_Norm");
    b.prefix.clear();
    return has_head ? build_lm_head(b, one_position(b, x), vocab, tied ? table : no_tensor) : x;
  });
  return b.finish();
}

const Family whisper_family("whisper", whisper);

}  // namespace
}  // namespace ridgeline::hf
