#include "ridgeline/core/format.hpp"
#include "ridgeline/hf/decoder.hpp"
#include "ridgeline/hf/family.hpp"

namespace ridgeline::hf {
namespace {

TensorId build_bert_predictions(Builder& b, TensorId x, const Dimensions& d, TensorId table) {
  x = b.activate("Head_Act",
                 b.linear("Head_Proj", x, {"cls.predictions.transform.dense", d.hidden, true}),
                 d.activation);
  if (!d.tied) b.weight("cls.predictions.bias", {d.vocab});  // Untied, the bias is held twice.
  return build_lm_head(b, b.norm(x, layer_norm, "Head_Norm"), d.vocab, d.tied ? table : no_tensor,
                       true);
}

TensorId build_bert_head(Builder& b, TensorId x, const Config& config, const Dimensions& d,
                         TensorId table) {
  const std::string name = config.architecture();
  if (name.ends_with("ForMaskedLM")) return build_bert_predictions(b, x, d, table);
  if (name.ends_with("LMHeadModel")) return build_bert_predictions(b, one_position(b, x), d, table);
  if (contains_any(name, "ForTokenClassification ForQuestionAnswering")) {
    return b.linear("Classifier", x, {"classifier", read_labels(config), true});
  }
  const TensorId pooled =
      b.linear("Pooler", one_position(b, x), {"bert.pooler.dense", d.hidden, true});
  b.last_node().flops_per_element = flops_per_element(Function::Tanh);
  if (name.ends_with("ForPreTraining")) {
    const TensorId logits = build_bert_predictions(b, x, d, table);
    b.graph().outputs.push_back(logits);
  }
  const Count labels = name.ends_with("ForSequenceClassification") ? read_labels(config)
                       : name.ends_with("ForMultipleChoice")       ? 1
                       : contains_any(name, "ForPreTraining ForNextSentencePrediction") ? 2
                                                                                        : 0;
  if (labels) return b.linear("Classifier", pooled, {"classifier", labels, true});
  if (!name.ends_with("Model")) {
    config.warn("architectures names no known head, so the encoder with its pooler is assumed");
  }
  return pooled;
}

Graph bert(const Config& config) {
  const Dimensions d = read_dimensions(config, {.vocab = 30522,
                                                .hidden = 768,
                                                .ffn = 3072,
                                                .layers = 12,
                                                .heads = 12,
                                                .positions = 512,
                                                .tied = true,
                                                .activation = Function::Gelu,
                                                .grouped = false});
  refuse_cross_attention(config);
  if (config.json()["position_embedding_type"].text_or("") == "absolute")
    config.ignore({"position_embedding_type"});
  AttentionSpec attention = d.classic_attention({"attention.self.query", "attention.self.key",
                                                 "attention.self.value", "attention.output.dense"});
  if (!config.flag("is_decoder", false)) {
    attention.mask = Mask::None;
    attention.cache = CacheUse::None;
  }
  Builder b(config.dtype());
  b.graph().info.context_limit = d.positions;
  TensorId table = no_tensor;
  b.block([&](TensorId) {
    const TensorId ids = b.input("input_ids", {Dim(1, Symbol::Tokens)}, DType::Int64);
    table = b.weight("word_embeddings", {d.vocab, d.hidden});
    const TensorId sum = build_embedding(
        b, ids,
        {table, b.weight("position_embeddings", {d.positions, d.hidden}),
         b.weight("token_type_embeddings", {config.count("type_vocab_size", 2), d.hidden})});
    return b.norm(sum, layer_norm, "Embedding_Norm");
  });
  Stack stack(b, "text", "bert.encoder.layer.{}", {layer_norm, Wiring::PostNorm});
  for (Count layer; layer < d.layers; layer += 1) {
    stack.add({attention, d.classic_mlp("", "intermediate.dense", "output.dense")});
  }
  b.block([&](TensorId x) { return build_bert_head(b, x, config, d, table); });
  return b.finish();
}

const Family bert_family("bert", bert);

}  // namespace
}  // namespace ridgeline::hf
