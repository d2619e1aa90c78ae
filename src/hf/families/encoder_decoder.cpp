// T5 and Whisper. The step's tokens are the decoder's; the encoder runs once for each sequence
// that has nothing cached, and cross-attention keeps its keys and values from then on.
#include "ridgeline/core/format.hpp"
#include "ridgeline/hf/decoder.hpp"
#include "ridgeline/hf/family.hpp"

namespace ridgeline::hf {
namespace {

struct Half {
  AttentionSpec attention;
  MlpSpec mlp;
  Count layers;
  NormSpec norm;
  std::string path;
};

// The layers after an embedding block. `length` is 0 if the step's tokens are the encoder's.
TensorId add_encoder(Builder& b, Half half, Count length) {
  half.attention.mask = Mask::None;
  half.attention.cache = CacheUse::None;
  if (length) half.attention.lengths = Lengths{Dim(1, Symbol::Starts), length, length};
  Stack stack(b, "encoder", half.path, {half.norm});
  for (Count layer; layer < half.layers; layer += 1) stack.add({half.attention, half.mlp});
  b.block([&](TensorId x) { return b.norm(x, half.norm, "Final_Norm"); });
  return b.end_stream();
}

void add_cross_decoder(Builder& b, const Half& half, TensorId source,
                       const AttentionNames& cross_names) {
  AttentionSpec cross = half.attention;
  cross.source = source;
  cross.source_keys = b.shape(source)[0].size;
  cross.names = cross_names;
  Stack stack(b, "decoder", half.path, {half.norm});
  for (Count layer; layer < half.layers; layer += 1) stack.add({half.attention, cross, half.mlp});
}

Error unknown_head(const Config& config, std::string_view known) {
  return config["architectures"].error(
      fmt::format("names {}, whose head is not known", config.architecture()),
      fmt::format("name one of {} there", known));
}

Half read_t5_half(const Config& config, Count layers, const std::string& path) {
  const Count heads = config.dimension("num_heads", 8);
  const std::string kind = config.text("feed_forward_proj", "relu");
  const std::string activation =
      kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.rfind('-') + 1);
  const bool gated = config.flag("is_gated_act", kind.starts_with("gated-"));
  return {{.heads = heads,
           .kv_heads = heads,
           .head_size = config.dimension("d_kv", 64),
           .names = {"0.SelfAttention.q", "0.SelfAttention.k", "0.SelfAttention.v",
                     "0.SelfAttention.o"}},
          {.width = config.dimension("d_ff", 2048),
           .activation = read_activation(config, "dense_act_fn",
                                         activation_named(activation, config["feed_forward_proj"])),
           .gated = gated,
           .names = {path == "encoder" ? "1.DenseReluDense" : "2.DenseReluDense", "wi_0",
                     gated ? "wi_1" : "wi", "wo"}},
          layers,
          rms_norm,
          path + ".block.{}.layer"};
}

Graph t5(const Config& config) {
  const std::string name = config.architecture();
  const bool encoder_only = name.ends_with("EncoderModel");
  const bool has_head =
      name.empty() || contains_any(name, "ForConditionalGeneration WithLMHeadModel");
  if (!has_head && !name.ends_with("Model"))
    throw unknown_head(config, "T5ForConditionalGeneration, T5Model, T5EncoderModel");
  const Count vocab = config.dimension("vocab_size", 32128);
  const Count hidden = config.dimension("d_model", 512);
  const Half encoder = read_t5_half(config, read_layer_count(config, "num_layers", 6), "encoder");
  const Half decoder =
      read_t5_half(config,
                   config["num_decoder_layers"] ? read_layer_count(config, "num_decoder_layers", 0)
                                                : encoder.layers,
                   "decoder");
  const Shape bias_shape{config.count("relative_attention_num_buckets", 32),
                         encoder.attention.heads};
  const bool tied = config.tied_embeddings(true);
  config.ignore({"relative_attention_max_distance"});
  Count length = encoder_only ? 0 : config.options().encoder_tokens;
  if (!encoder_only && !length) {
    length = 512;
    config.warn(
        "the encoder is taken to read 512 tokens per sequence; set --encoder-tokens for another "
        "length");
  }

  Builder b(config.dtype());
  TensorId table = no_tensor;
  const auto embed = [&](const char* input, Dim rows) {
    b.block([&](TensorId) {
      if (table == no_tensor) table = b.weight("shared", {vocab, hidden});
      b.weight("relative_attention_bias", bias_shape);
      return build_embedding(b, b.input(input, {rows}, DType::Int64), {table});
    });
  };
  b.prefix = "Enc ";
  embed("input_ids", length ? Dim(length, Symbol::Starts) : Dim(1, Symbol::Tokens));
  const TensorId source = add_encoder(b, encoder, length);
  if (encoder_only) {
    b.graph().outputs.push_back(source);
    return b.finish();
  }
  b.prefix = "Dec ";
  embed("decoder_input_ids", Dim(1, Symbol::Tokens));
  add_cross_decoder(
      b, decoder, source,
      {"1.EncDecAttention.q", "1.EncDecAttention.k", "1.EncDecAttention.v", "1.EncDecAttention.o"});
  b.block([&](TensorId x) {
    x = b.norm(x, rms_norm, "Final_Norm");
    if (!has_head) return x;
    b.prefix.clear();
    x = build_lm_head(b, one_position(b, x), vocab, tied ? table : no_tensor);
    if (!tied) {
      b.graph().tensors[b.last_node().inputs[1]].kind = Kind::Buffer;
      config.warn(fmt::format(
          "transformers builds T5 with a tied head, so the parameters leave out the {} of "
          "this checkpoint's own head; the weight bytes include them",
          vocab * hidden));
    }
    return x;
  });
  return b.finish();
}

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

Graph whisper(const Config& config) {
  const std::string name = config.architecture();
  const bool has_head = name.empty() || name.ends_with("ForConditionalGeneration");
  if (!has_head && !name.ends_with("Model"))
    throw unknown_head(config, "WhisperForConditionalGeneration, WhisperModel");
  const Count vocab = config.dimension("vocab_size", 51865);
  const Count hidden = config.dimension("d_model", 384);
  const Count sources = config.count("max_source_positions", 1500);
  const Count targets = config.count("max_target_positions", 448);
  const bool tied = config.tied_embeddings(true);
  config.ignore({"num_hidden_layers", "classifier_proj_size"});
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
  const TensorId source = add_encoder(b, read_whisper_half(config, "encoder", hidden), sources);

  b.prefix = "Dec ";
  TensorId table = no_tensor;
  b.block([&](TensorId) {
    table = b.weight("embed_tokens", {vocab, hidden});
    return build_embedding(b, b.input("decoder_input_ids", {Dim(1, Symbol::Tokens)}, DType::Int64),
                           {table, b.weight("embed_positions", {targets, hidden})});
  });
  add_cross_decoder(b, read_whisper_half(config, "decoder", hidden), source,
                    {"encoder_attn.q_proj", "encoder_attn.k_proj", "encoder_attn.v_proj",
                     "encoder_attn.out_proj"});
  b.block([&](TensorId x) {
    x = b.norm(x, layer_norm, "Final_Norm");
    b.prefix.clear();
    return has_head ? build_lm_head(b, one_position(b, x), vocab, tied ? table : no_tensor) : x;
  });
  return b.finish();
}

const Family t5_family("t5", t5);
const Family whisper_family("whisper", whisper);

}  // namespace
}  // namespace ridgeline::hf
