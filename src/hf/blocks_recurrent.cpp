// Scans are counted in their recurrent form, per element of state and token. Chunked prefill
// kernels do more arithmetic than this, so it is a floor for them.
#include "ridgeline/core/format.hpp"
#include "ridgeline/hf/blocks.hpp"

namespace ridgeline::hf {
namespace {

class Mixer {
 public:
  Mixer(Builder& builder, const RecurrenceSpec& spec) : b_(builder), spec_(spec) {}

  std::string named(std::string_view name) const {
    return fmt::format("{}.{}", spec_.module, name);
  }
  Projection to(std::string_view name, Dim width) const { return {named(name), width, spec_.bias}; }

  // A causal depthwise convolution and its activation. It remembers kernel - 1 inputs.
  TensorId convolve(TensorId x) const {
    const Dim channels = b_.width(x);
    const TensorId state = add_state("conv_state", {channels, spec_.conv_kernel - 1}, b_.dtype());
    Node node{.op = Op::Conv,
              .inputs = {x, b_.weight(named("conv1d"), {channels, spec_.conv_kernel}), state},
              .outputs = {b_.like(x), state},
              .depth = spec_.conv_kernel,
              .flops_per_element = flops_per_element(spec_.activation),
              .biased = spec_.conv_bias,
              .detail = Kernel{.rank = 1, .size = spec_.conv_kernel, .groups = channels.size}};
    if (spec_.conv_bias) node.inputs.push_back(b_.weight(named("conv1d.bias"), {channels}));
    return b_.add("Conv1d", std::move(node));
  }

  // The state holds `depth` elements for each of the `width` outputs.
  TensorId scan(IdList inputs, Dim width, Count depth, Count flops_per_state) const {
    const TensorId state =
        add_state("state", {width, depth}, spec_.state_dtype.value_or(b_.dtype()));
    const TensorId y = b_.like(inputs[0], width);
    inputs.push_back(state);
    return b_.add("Scan", {.op = Op::Scan,
                           .inputs = std::move(inputs),
                           .outputs = {y, state},
                           .flops_per_element = depth * flops_per_state});
  }

  // norm(y) * silu(gate), in either order.
  TensorId gated_norm(TensorId y, TensorId gate, Dim weight_width) const {
    const TensorId result = b_.norms("GatedRMSNorm", rms_norm, {{y, weight_width}})[0];
    b_.last_node().inputs.push_back(gate);
    b_.last_node().flops_per_element += flops_per_element(Function::Silu) + 1;
    return result;
  }

 private:
  TensorId add_state(std::string_view name, Shape shape, DType dtype) const {
    shape.insert(shape.begin(), Dim(1, Symbol::Sequences));
    return b_.tensor(named(name), std::move(shape), Kind::State, dtype);
  }

  Builder& b_;
  const RecurrenceSpec& spec_;
};

}  // namespace

TensorId build(Builder& b, TensorId x, const MambaSpec& spec) {
  const Mixer mixer(b, spec.common);
  const Dim inner = Dim::sharded(spec.inner);
  const auto in = b.linears("In_Proj", x, {mixer.to("in_proj", inner), mixer.to("in_proj", inner)});
  const TensorId u = mixer.convolve(in[0]);
  TensorId selection =
      b.linear("X_Proj", u, {mixer.named("x_proj"), spec.dt_rank + 2 * spec.state});
  selection = b.all_reduce(selection);
  if (spec.inner_norms) selection = b.norm(selection, rms_norm, "DtBC_Norm");
  const Dim rows = b.shape(x)[0];
  const TensorId dt = b.linear("Dt_Proj", b.view(selection, {rows, spec.dt_rank}),
                               {mixer.named("dt_proj"), inner, true});
  b.last_node().flops_per_element = flops_per_element(Function::Softplus);
  // exp(dt A) is 2, the update a h + B x is 3, and the read-out C h is 2.
  TensorId y = mixer.scan(
      {u, dt, b.view(selection, {rows, 2 * spec.state}),
       b.weight(mixer.named("A_log"), {inner, spec.state}), b.weight(mixer.named("D"), {inner})},
      inner, spec.state, 7);
  y = b.elementwise("GateMul", Function::Mul, {in[1], y},
                    flops_per_element(spec.common.activation) + 1);
  return b.linear("Out_Proj", y, mixer.to("out_proj", b.width(x)));
}

TensorId build(Builder& b, TensorId x, const Mamba2Spec& spec) {
  const Mixer mixer(b, spec.common);
  const Dim inner = Dim::sharded(spec.heads, spec.head_size);
  const Dim heads = Dim::sharded(spec.heads);
  const Dim channels = Dim::sharded(inner.size + 2 * spec.groups * spec.state);
  const auto in = b.linears(
      "In_Proj", x,
      {mixer.to("in_proj", inner), mixer.to("in_proj", channels), mixer.to("in_proj", heads)});
  const TensorId u = mixer.convolve(in[1]);
  // The decay is one number per head, which leaves the update (3) and the read-out (2).
  const TensorId y =
      mixer.scan({u, in[2], b.weight(mixer.named("dt_bias"), {heads}),
                  b.weight(mixer.named("A_log"), {heads}), b.weight(mixer.named("D"), {heads})},
                 inner, spec.state, 5);
  return b.linear("Out_Proj", mixer.gated_norm(y, in[0], inner), mixer.to("out_proj", b.width(x)));
}

TensorId build(Builder& b, TensorId x, const DeltaNetSpec& spec) {
  const Mixer mixer(b, spec.common);
  const Dim values = Dim::sharded(spec.value_heads, spec.value_size);
  const Dim heads = Dim::sharded(spec.value_heads);
  const Dim channels = Dim::sharded(2 * spec.key_heads * spec.key_size + values.size);
  const bool split = spec.split_projections;
  const auto in = b.linears("In_Proj", x,
                            {mixer.to(split ? "in_proj_qkv" : "in_proj_qkvz", channels),
                             mixer.to(split ? "in_proj_z" : "in_proj_qkvz", values)});
  const auto rates = b.linears("BA_Proj", x,
                               {mixer.to(split ? "in_proj_b" : "in_proj_ba", heads),
                                mixer.to(split ? "in_proj_a" : "in_proj_ba", heads)});
  const TensorId u = mixer.convolve(in[0]);
  // The decay is 1; recalling with k, writing the correction and reading with q are 2 each.
  const TensorId y = mixer.scan({u, rates[0], rates[1], b.weight(mixer.named("dt_bias"), {heads}),
                                 b.weight(mixer.named("A_log"), {heads})},
                                values, spec.key_size, 7);
  return b.linear("Out_Proj", mixer.gated_norm(y, in[1], spec.value_size),
                  mixer.to("out_proj", b.width(x)));
}

}  // namespace ridgeline::hf
