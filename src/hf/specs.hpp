// What a family says about its blocks. Module names are those of the checkpoint, relative to the
// layer; quantisation configs refer to them. They must be string literals.
#pragma once

#include <optional>
#include <string_view>
#include <variant>

#include "ridgeline/graph/graph.hpp"

namespace ridgeline::hf {

struct NormSpec {
  Function function = Function::RmsNorm;
  bool weight = true;
  bool bias = false;
  bool operator==(const NormSpec&) const = default;
};

inline constexpr NormSpec rms_norm{};
inline constexpr NormSpec layer_norm{.function = Function::LayerNorm, .bias = true};

enum class QkNorm : std::uint8_t {
  None,
  PerHead,    ///< One weight of the head's size, shared by all heads.
  FullWidth,  ///< A weight for every element of Q and of K.
  InRope,     ///< No weights, and applied together with RoPE.
};

/// A fused projection has the same name three times.
struct AttentionNames {
  std::string_view q = "self_attn.q_proj";
  std::string_view k = "self_attn.k_proj";
  std::string_view v = "self_attn.v_proj";
  std::string_view o = "self_attn.o_proj";
  static constexpr AttentionNames fused(std::string_view qkv, std::string_view o) {
    return {qkv, qkv, qkv, o};
  }
  bool operator==(const AttentionNames&) const = default;
};

/// Multi-head, grouped-query or multi-query attention.
struct AttentionSpec {
  Count heads;
  Count kv_heads;
  Count head_size;
  Count rotated = 0;  ///< Elements of each head that RoPE turns.
  Mask mask = Mask::Causal;
  Count window = 0;
  CacheUse cache = CacheUse::Append;  ///< `Read` shares an earlier layer's keys and values.
  bool qkv_bias = false;
  bool key_bias = true;  ///< False takes K's bias away and leaves Q's and V's.
  bool out_bias = false;
  QkNorm qk_norm = QkNorm::None;
  NormSpec qk_norm_kind = rms_norm;
  bool value_norm = false;    ///< An RMSNorm without weights on V.
  bool value_is_key = false;  ///< One projection gives both.
  bool output_gate = false;   ///< Q's projection is twice as wide, and half gates the result.
  bool softcap = false;
  bool sinks = false;
  /// For cross-attention: the encoder's output, and its length per sequence.
  TensorId source = no_tensor;
  Count source_keys = 0;
  std::optional<Lengths> lengths = std::nullopt;
  AttentionNames names = {};
  bool operator==(const AttentionSpec&) const = default;
};

/// DeepSeek's multi-head latent attention, sparse if it has an indexer.
struct LatentAttentionSpec {
  Count heads;
  Count q_rank;  ///< 0 if Q is projected directly.
  Count kv_rank;
  Count nope_size;
  Count rope_size;
  Count value_size;
  bool bias = false;
  Count index_heads = 0;
  Count index_size = 0;
  Count index_top_k = 0;
  bool operator==(const LatentAttentionSpec&) const = default;
};

/// What Mamba, Mamba-2 and gated delta networks share.
struct RecurrenceSpec {
  Count conv_kernel = 4;
  bool conv_bias = true;
  bool bias = false;
  Function activation = Function::Silu;
  std::optional<DType> state_dtype = std::nullopt;  ///< The model's, if not set.
  std::string_view module = "mixer";
  bool operator==(const RecurrenceSpec&) const = default;
};

struct MambaSpec {
  Count inner;
  Count state;
  Count dt_rank;
  bool inner_norms = false;  ///< RMSNorms on dt, B and C.
  RecurrenceSpec common = {};
  bool operator==(const MambaSpec&) const = default;
};

struct Mamba2Spec {
  Count heads;
  Count head_size;
  Count state;
  Count groups;
  RecurrenceSpec common = {};
  bool operator==(const Mamba2Spec&) const = default;
};

struct DeltaNetSpec {
  Count key_heads;
  Count value_heads;
  Count key_size;
  Count value_size;
  bool split_projections = false;  ///< Four input matrices in the checkpoint rather than two.
  RecurrenceSpec common = {};
  bool operator==(const DeltaNetSpec&) const = default;
};

struct MlpNames {
  std::string_view module = "mlp";
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
  bool operator==(const MlpNames&) const = default;
};

struct MlpSpec {
  Count width;
  Function activation = Function::Silu;
  bool gated = true;
  bool bias = false;
  MlpNames names = {};
  std::string_view row_prefix = {};
  bool operator==(const MlpSpec&) const = default;
};

struct ExpertsSpec {
  Count total;
  Count per_token;
  MlpSpec expert;
  std::optional<MlpSpec> shared = std::nullopt;
  bool shared_gate = false;
  bool router_bias = false;
  Count latent = 0;  ///< The narrower width that routed experts work at, if there is one.
  std::string_view module = "mlp";
  bool operator==(const ExpertsSpec&) const = default;
};

using Sublayer = std::variant<AttentionSpec, LatentAttentionSpec, MambaSpec, Mamba2Spec,
                              DeltaNetSpec, MlpSpec, ExpertsSpec>;

/// Where a layer's norms and residual additions go, around each sublayer f.
enum class Wiring : std::uint8_t {
  PreNorm,          ///< x + f(norm(x))
  PostNorm,         ///< norm(x + f(x))
  OutputNorm,       ///< x + norm(f(x))
  Sandwich,         ///< x + norm(f(norm(x)))
  Parallel,         ///< x + f(norm(x)) + g(norm(x)), each with its own norm
  ParallelOneNorm,  ///< The same with one norm
};

struct LayerStyle {
  NormSpec norm = rms_norm;
  Wiring wiring = Wiring::PreNorm;
  bool scaled_residual = false;
};

}  // namespace ridgeline::hf
