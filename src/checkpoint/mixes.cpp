// The choices are those of llama.cpp's llama-quant.cpp at build 9222, set out as a table.
#include "ridgeline/checkpoint/mixes.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <utility>

#include "ridgeline/checkpoint/ggml_types.hpp"
#include "ridgeline/core/format.hpp"

namespace ridgeline::checkpoint {
namespace {

constexpr auto mixes = std::to_array<Mix>({
    {"F32", 0, "F32"},
    {"F16", 1, "F16"},
    {"BF16", 32, "BF16"},
    {"Q8_0", 7, "Q8_0"},
    {"Q6_K", 18, "Q6_K"},
    {"Q5_K_M", 17, "Q5_K"},
    {"Q5_K_S", 16, "Q5_K"},
    {"Q5_1", 9, "Q5_1"},
    {"Q5_0", 8, "Q5_0"},
    {"Q4_K_M", 15, "Q4_K"},
    {"Q4_K_S", 14, "Q4_K"},
    {"Q4_1", 3, "Q4_1"},
    {"Q4_0", 2, "Q4_0"},
    {"IQ4_NL", 25, "IQ4_NL"},
    {"IQ4_XS", 30, "IQ4_XS"},
    {"MXFP4_MOE", 38, "Q8_0"},
    {"Q3_K_L", 13, "Q3_K"},
    {"Q3_K_M", 12, "Q3_K"},
    {"Q3_K_S", 11, "Q3_K"},
    {"IQ3_M", 27, "IQ3_S"},
    {"IQ3_S", 26, "IQ3_S"},
    {"IQ3_XS", 22, "IQ3_S"},
    {"IQ3_XXS", 23, "IQ3_XXS", true},
    {"Q2_K", 10, "Q2_K"},
    {"Q2_K_S", 21, "Q2_K", true},
    {"IQ2_M", 29, "IQ2_S", true},
    {"IQ2_S", 28, "IQ2_XS", true},
    {"IQ2_XS", 20, "IQ2_XS", true},
    {"IQ2_XXS", 19, "IQ2_XXS", true},
    {"TQ2_0", 37, "TQ2_0"},
    {"TQ1_0", 36, "TQ1_0"},
    {"IQ1_M", 31, "IQ1_M", true},
    {"IQ1_S", 24, "IQ1_S", true},
    {"Q2_0", 41, "Q2_0"},
    {"Q1_0", 40, "Q1_0"},
});

enum class Part : std::uint8_t { Head, Table, Query, Key, Value, Output, Down, GateOrUp, Other };

// What a rule may ask of a tensor. `index` of `total` is its place among those of its part.
enum class When : std::uint8_t {
  Always,
  FirstTwo,
  FirstFour,
  FirstSixteenth,
  FirstEighth,
  FirstEighthUnguided,  // Without an importance matrix.
  FirstEighthGuided,
  Middle,     // Between the first eighth and the last.
  Sensitive,  // The first eighth, the last, and every third between.
  SensitiveOfEight,
  Grouped,  // Four or more heads share a KV head.
  FourExperts,
  EightExperts,
};

struct Rule {
  Part part;
  std::string_view mixes;  // Between spaces; "*" is every one.
  When when;
  std::string_view type;  // Empty for the mix's usual one.
};

// The first rule that fits decides. Falcon has some of its own, which come before the others.
constexpr auto falcon_rules = std::to_array<Rule>({
    {Part::Head, "*", When::Always, "Q8_0"},
    {Part::Down, "Q3_K_M", When::FirstSixteenth, "Q5_K"},
    {Part::Down, "Q3_K_M", When::Sensitive, "Q4_K"},
    {Part::Down, "Q3_K_L", When::Always, "Q4_K"},
    {Part::Down, "Q4_K_M", When::FirstSixteenth, "Q6_K"},
    {Part::Down, "Q4_K_M", When::Sensitive, "Q5_K"},
    {Part::Down, "Q3_K_M Q4_K_S", When::Always, ""},
    {Part::Output, "Q3_K_L", When::Always, "Q4_K"},
    {Part::Output, "Q2_K IQ3_XXS Q3_K_M IQ3_M", When::Always, ""},
});

constexpr std::string_view narrowest = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ2_M";

constexpr auto rules = std::to_array<Rule>({
    {Part::Head, "Q8_0 MXFP4_MOE", When::Always, "Q8_0"},
    {Part::Head, narrowest, When::Always, "Q5_K"},
    {Part::Head, "IQ3_XXS", When::Always, "Q5_K"},
    {Part::Head, "*", When::Always, "Q6_K"},

    {Part::Table, "IQ1_S IQ1_M IQ2_XXS IQ2_XS", When::Always, "Q2_K"},
    {Part::Table, "IQ2_S IQ2_M IQ3_XXS", When::Always, "IQ3_S"},
    {Part::Table, "TQ1_0 TQ2_0 Q2_0", When::Always, "Q4_K"},

    {Part::Query, "IQ3_XS", When::Always, "IQ3_XXS"},
    {Part::Query, "IQ3_XXS", When::Always, "IQ2_S"},

    {Part::Key, narrowest, When::EightExperts, "Q4_K"},
    {Part::Key, "*", When::EightExperts, "Q8_0"},
    {Part::Key, "IQ3_XS", When::Always, "IQ3_XXS"},
    {Part::Key, "IQ3_XXS", When::Always, "IQ2_S"},

    {Part::Value, narrowest, When::Grouped, "Q4_K"},
    {Part::Value, narrowest, When::FourExperts, "Q4_K"},
    {Part::Value, "IQ2_S IQ2_M", When::Always, "IQ3_S"},
    {Part::Value, narrowest, When::Always, "Q2_K"},
    {Part::Value, "*", When::EightExperts, "Q8_0"},
    {Part::Value, "Q2_K Q2_K_S IQ3_XXS IQ3_XS IQ3_S", When::Grouped, "Q4_K"},
    {Part::Value, "Q2_K", When::Always, "Q3_K"},
    {Part::Value, "Q3_K_M", When::FirstTwo, "Q5_K"},
    {Part::Value, "Q3_K_M IQ3_M", When::Always, "Q4_K"},
    {Part::Value, "Q3_K_L", When::Always, "Q5_K"},
    {Part::Value, "IQ4_NL IQ4_XS", When::Grouped, "Q5_K"},
    {Part::Value, "Q4_K_M Q5_K_M", When::Sensitive, "Q6_K"},
    {Part::Value, "Q4_K_S", When::FirstFour, "Q5_K"},

    {Part::Output, narrowest, When::EightExperts, "Q5_K"},
    {Part::Output, "Q2_K IQ3_XXS IQ3_XS IQ3_S IQ3_M Q3_K_S Q3_K_M IQ4_XS IQ4_NL Q4_K_S Q4_K_M",
     When::EightExperts, "Q5_K"},
    {Part::Output, "*", When::EightExperts, ""},
    {Part::Output, "IQ1_S IQ1_M", When::Always, "IQ2_XXS"},
    {Part::Output, "IQ2_S IQ2_M IQ3_XXS", When::Always, "IQ3_S"},
    {Part::Output, "Q2_K", When::Always, "Q3_K"},
    {Part::Output, "Q3_K_M IQ3_M", When::Always, "Q4_K"},
    {Part::Output, "Q3_K_L", When::Always, "Q5_K"},

    {Part::Down, "IQ2_S IQ2_M", When::FirstEighth, "IQ3_S"},
    {Part::Down, narrowest, When::FirstEighth, "Q2_K"},
    {Part::Down, "Q2_K", When::Always, "Q3_K"},
    {Part::Down, "Q2_K_S IQ3_M", When::FirstEighth, "Q4_K"},
    {Part::Down, "IQ3_M", When::SensitiveOfEight, "Q4_K"},
    {Part::Down, "Q3_K_M", When::FirstSixteenth, "Q5_K"},
    {Part::Down, "Q3_K_M", When::Always, "Q4_K"},
    {Part::Down, "Q3_K_L", When::Always, "Q5_K"},
    {Part::Down, "Q4_K_M Q5_K_M", When::Sensitive, "Q6_K"},
    {Part::Down, "IQ4_NL IQ4_XS", When::FirstEighthUnguided, "Q5_K"},
    {Part::Down, "Q4_K_S", When::FirstEighth, "Q5_K"},
    {Part::Down, "Q4_0", When::FirstEighthGuided, "Q4_1"},
    {Part::Down, "Q5_0", When::FirstEighthGuided, "Q5_1"},

    {Part::GateOrUp, "IQ3_XS", When::Middle, "IQ3_XXS"},
});

bool is_among(std::string_view name, std::string_view names) {
  return names == "*" || std::ranges::count(split(names, ' '), name) > 0;
}

std::int64_t block_number(std::string_view name) {
  std::int64_t number = -1;
  if (name.starts_with("blk.")) std::from_chars(name.data() + 4, name.data() + name.size(), number);
  return number;
}

Part part_of(std::string_view name, bool tied) {
  if (name == "output.weight") return Part::Head;
  if (name.ends_with("token_embd.weight")) return tied ? Part::Head : Part::Table;
  if (contains_any(name, "attn_v.weight attn_qkv.weight attn_kv_b.weight")) return Part::Value;
  if (contains(name, "attn_k.weight")) return Part::Key;
  if (contains(name, "attn_q.weight")) return Part::Query;
  if (contains(name, "attn_output.weight")) return Part::Output;
  if (contains_any(name, "ffn_up ffn_gate")) return Part::GateOrUp;
  return contains(name, "ffn_down") ? Part::Down : Part::Other;
}

// The type of a tensor that no mix converts, as llama.cpp's converter writes it; else empty.
std::string_view fixed_type(const StoredTensor& tensor) {
  const std::string& name = tensor.name;
  const std::span<const Count> shape = tensor.shape;
  const bool is_vector = shape.empty() || tensor.elements() == shape.back();
  if (is_vector || !name.ends_with("weight") ||
      contains_any(name,
                   "_norm.weight ffn_gate_inp position_embd token_types ssm_conv1d "
                   "shortconv.conv. _coef"))
    return "F32";
  return contains_any(name, "altup laurel per_layer_model_proj attn_rel_b") ? "F16" : "";
}

// A row must be whole blocks.
const GgmlType& fitting_type(std::string_view wanted, Count row) {
  if (row % ggml_type(wanted).block == 0) return ggml_type(wanted);
  if (row % 32 != 0) return ggml_type("F16");
  if (wanted.starts_with("IQ")) return ggml_type("IQ4_NL");
  return ggml_type(wanted == "Q4_K"   ? "Q5_0"
                   : wanted == "Q5_K" ? "Q5_1"
                   : wanted == "Q6_K" ? "Q8_0"
                                      : "Q4_0");
}

class TypeChooser {
 public:
  TypeChooser(const std::vector<StoredTensor>& tensors, const Mix& mix, const MixFacts& facts)
      : mix_(mix),
        facts_(facts),
        tied_(std::ranges::count(tensors, "output.weight", &StoredTensor::name) == 0),
        values_(std::ranges::count_if(tensors, [](const StoredTensor& tensor) {
          return part_of(tensor.name, false) == Part::Value;
        })) {
    for (const Rule& rule : falcon_rules) {
      if (facts.architecture == "falcon" && is_among(mix.name, rule.mixes)) rules_.push_back(rule);
    }
    for (const Rule& rule : rules) {
      if (is_among(mix.name, rule.mixes)) rules_.push_back(rule);
    }
  }

  // Tensors must come in llama-quantize's order, since it counts them.
  const GgmlType& choose(const StoredTensor& tensor) {
    if (const auto fixed = fixed_type(tensor); !fixed.empty()) return ggml_type(fixed);
    if (ggml_type(mix_.usual).block == 1) return ggml_type(mix_.usual);
    const Part part = part_of(tensor.name, tied_);
    const Count row = tensor.shape.back();
    if (part == Part::Head && row % ggml_type(mix_.usual).block != 0)
      return fitting_type("Q8_0", row);
    if (mix_.name == "MXFP4_MOE" && tensor.shape.size() > 2) return fitting_type("MXFP4", row);

    std::int64_t index = seen_[{part, contains(tensor.name, "ffn_up")}]++;
    if (part != Part::Value && facts_.experts > 1) index = block_number(tensor.name);
    const std::int64_t total = part == Part::Value ? values_ : facts_.layers.value();
    const auto rule = std::ranges::find_if(
        rules_, [&](const Rule& r) { return r.part == part && holds(r.when, index, total); });
    std::string_view type = rule == rules_.end() || rule->type.empty() ? mix_.usual : rule->type;
    if (part == Part::Value && is_70b() && is_among(type, "Q3_K Q4_K") &&
        !is_among(mix_.name, narrowest))
      type = "Q5_K";
    return fitting_type(type, row);
  }

 private:
  bool is_70b() const {
    if (facts_.architecture == "jais2") return facts_.layers == 68;
    return facts_.layers == 80 &&
           (is_among(facts_.architecture, "qwen2 deci olmo") ||
            (facts_.architecture == "llama" && facts_.heads_per_kv_head > 1));
  }

  bool holds(When when, std::int64_t index, std::int64_t total) const {
    const bool early = index < total / 8;
    const bool middle = !early && index < 7 * total / 8;
    const bool sensitive = !middle || (index - total / 8) % 3 == 2;
    switch (when) {
      case When::FirstTwo:
        return index < 2;
      case When::FirstFour:
        return index < 4;
      case When::FirstSixteenth:
        return index < total / 16;
      case When::FirstEighth:
        return early;
      case When::FirstEighthUnguided:
        return early && !mix_.has_imatrix;
      case When::FirstEighthGuided:
        return early && mix_.has_imatrix;
      case When::Middle:
        return middle;
      case When::Sensitive:
        return sensitive;
      case When::SensitiveOfEight:
        return sensitive && facts_.experts == 8;
      case When::Grouped:
        return facts_.heads_per_kv_head >= 4;
      case When::FourExperts:
        return facts_.experts >= 4;
      case When::EightExperts:
        return facts_.experts == 8;
      default:
        return true;
    }
  }

  const Mix& mix_;
  const MixFacts& facts_;
  bool tied_;
  std::int64_t values_;
  std::vector<Rule> rules_;
  std::map<std::pair<Part, bool>, std::int64_t> seen_;  // Gate and up are counted apart.
};

}  // namespace

std::optional<Mix> find_mix(std::string_view name) {
  std::string wanted = canonical_name(name);
  if (wanted == "bf16" || wanted == "f32") return std::nullopt;
  if (wanted.starts_with("gguf-")) wanted.erase(0, 5);
  const bool guided = wanted.ends_with("+imatrix");
  if (guided) wanted.resize(wanted.rfind('+'));
  if (is_among(wanted, "q3-k q4-k q5-k")) wanted += "-m";
  for (Mix mix : mixes) {
    mix.has_imatrix |= guided;
    if (canonical_name(mix.name) == wanted) return mix;
  }
  return std::nullopt;
}

std::string_view mix_name(Count file_type) {
  const auto found =
      std::ranges::find_if(mixes, [&](const Mix& mix) { return mix.file_type == file_type; });
  return found == mixes.end() ? "" : found->name;
}

std::vector<std::string> mix_names() {
  std::vector<std::string> names;
  for (const Mix& mix : mixes) {
    if (find_mix(mix.name)) names.emplace_back(mix.name);
  }
  return names;
}

void quantize(std::vector<StoredTensor>& tensors, const Mix& mix, const MixFacts& facts) {
  std::vector<std::pair<std::int64_t, StoredTensor*>> order;
  for (StoredTensor& tensor : tensors) order.emplace_back(block_number(tensor.name), &tensor);
  std::ranges::stable_sort(order, [](const auto& a, const auto& b) {
    return a.first != b.first ? a.first < b.first : a.second->name < b.second->name;
  });
  TypeChooser chooser(tensors, mix, facts);
  for (const auto& [number, tensor] : order) {
    const GgmlType& type = chooser.choose(*tensor);
    tensor->format = type.format();
    tensor->bytes = type.bytes(tensor->elements());
  }
}

}  // namespace ridgeline::checkpoint
