// Matrix products: plain, quantised, routed to experts, and recurrent.
#include <algorithm>
#include <map>

#include "ridgeline/core/format.hpp"
#include "ridgeline/onnx/rules/rules.hpp"

namespace ridgeline::onnx {
namespace {

// Where an op keeps its operands. Every other input is a scale or a zero point.
struct ProductForm {
  int right = 1;
  int bias = -1;
};

Node& emit_product(Call& call, ProductForm form, std::int64_t depth) {
  std::vector<Operand> operands{0, form.right};
  std::vector<int> scales;
  for (int i = 1; i < call.input_count(); ++i) {
    if (i != form.right) operands.push_back(i);
    if (i != form.right && i != form.bias) scales.push_back(i);
  }
  call.mark_buffers(scales);
  Node& node =
      call.emit(product_op(call.tensor(0), call.tensor(form.right)), Function::None, operands);
  node.depth = depth;
  node.biased = form.bias >= 0 && call.has(form.bias) ? 1 : 0;
  return node;
}

Dims oriented(const Call& call, int i, std::string_view side) {
  Dims dims = call.dims(i, 1);
  if (dims.size() > 2 && call.integer(fmt::format("transBatch{}", side), 0) != 0) {
    std::rotate(dims.begin(), dims.begin() + 1, dims.end() - 1);
  }
  if (dims.size() > 1 && call.integer(fmt::format("trans{}", side), 0) != 0)
    std::swap(dims.back(), dims[dims.size() - 2]);
  return dims;
}

Node& multiply(Call& call, ProductForm form, DType dtype) {
  const Dims a = oriented(call, 0, "A");
  const Dims b = oriented(call, form.right, "B");
  const std::size_t a_batch = std::max<std::size_t>(a.size(), 2) - 2;
  const std::size_t b_batch = std::max<std::size_t>(b.size(), 2) - 2;
  call.require_equal(a.back(), b[b_batch], "the inner sizes");
  const Dims batch = broadcast(call, part(a, 0, a_batch), part(b, 0, b_batch));
  call.out(0, batch + part(a, a_batch, a.size() - 1) + part(b, b_batch + 1), dtype);
  return emit_product(call, form, std::min(a.back(), b[b_batch]));
}

void matmul(Call& call) { multiply(call, {}, call.dtype(0)); }
void gemm(Call& call) {
  if (call.find("activation") != nullptr) call.function = named_activation(call.text("activation"));
  const DType dtype =
      call.type_attribute("dtype", call.is("GemmFloat8") ? DType::Fp32 : call.dtype(0));
  multiply(call, {.bias = 2}, dtype).flops_per_element = flops_per_element(call.function);
}
void ordered_matmul(Call& call) { multiply(call, {.right = 2, .bias = 5}, call.dtype(0)); }
void integer_matmul(Call& call) { multiply(call, {}, DType::Int32); }
void quantized_matmul(Call& call) { multiply(call, {.right = 3}, call.dtype(7)); }
void quantized_gemm(Call& call) {
  multiply(call, {.right = 3, .bias = 6}, call.has(7) ? call.dtype(0) : DType::Fp32);
}
void dynamic_matmul(Call& call) { multiply(call, {.bias = 4}, call.dtype(0)); }
void integer_to_float_matmul(Call& call) { multiply(call, {.bias = 6}, call.dtype(2)); }

// The weight is a blob of packed codes, and attributes give its real shape.
void packed_matmul(Call& call) {
  const bool transposed = call.integer("transB", 1) != 0;
  const std::int64_t depth = call.positive(transposed ? "K" : "N");
  const std::int64_t width = call.positive(transposed ? "N" : "K");
  call.require_equal(call.dim(0, -1), depth, "the inner sizes");
  call.out(with_last(call.dims(0), width));
  call.mark_packed(1, times(depth, width));
  emit_product(call, {.bias = 5}, depth).op = Op::Linear;
}

// Labels are letters; the axes under "..." get labels of their own, aligned at the right.
std::vector<int> einsum_labels(const Call& call, std::string_view term, int rank) {
  const auto dots = term.find("...");
  const int hidden =
      rank - static_cast<int>(term.size()) + (dots == std::string_view::npos ? 0 : 3);
  if (hidden < 0 || (hidden > 0 && dots == std::string_view::npos)) {
    throw call.clash(fmt::format("'{}' does not name {} axes", term, rank));
  }
  std::vector<int> labels;
  for (std::size_t i = 0; i < term.size(); ++i) {
    if (i != dots) {
      labels.push_back(static_cast<unsigned char>(term[i]));
      continue;
    }
    for (int axis = -hidden; axis < 0; ++axis) labels.push_back(axis);
    i += 2;
  }
  return labels;
}

struct EinsumTerms {
  std::vector<std::vector<int>> inputs;
  std::vector<int> output;
  std::map<int, std::int64_t> sizes;
};

EinsumTerms parse_einsum(const Call& call) {
  const std::string equation = replace_all(std::string(call.text("equation")), " ", "");
  const auto arrow = equation.find("->");
  const auto terms = split(std::string_view(equation).substr(0, arrow), ',');
  if (std::ssize(terms) != call.input_count())
    throw call.clash("its equation needs one term per input");
  EinsumTerms parsed;
  std::map<int, int> uses;
  for (int i = 0; i < call.input_count(); ++i) {
    const auto& labels = parsed.inputs.emplace_back(
        einsum_labels(call, terms[static_cast<std::size_t>(i)], call.rank(i)));
    for (std::size_t axis = 0; axis < labels.size(); ++axis) {
      std::int64_t& size = parsed.sizes.emplace(labels[axis], 1).first->second;
      size = broadcast(call, {size}, {call.dims(i)[axis]})[0];
      uses[labels[axis]] += 1;
    }
  }
  if (arrow == std::string::npos) {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) parsed.output.push_back(label);
    }
    return parsed;
  }
  const std::string_view term = std::string_view(equation).substr(arrow + 2);
  const int hidden = uses.empty() ? 0 : std::max(0, -uses.begin()->first);
  parsed.output = einsum_labels(
      call, term, static_cast<int>(term.size()) + (contains(term, "...") ? hidden - 3 : 0));
  return parsed;
}

// More than two operands are multiplied from left to right, as ONNX Runtime does.
void einsum(Call& call) {
  const EinsumTerms terms = parse_einsum(call);
  const auto dims_of = [&](const std::vector<int>& labels) {
    Dims dims;
    for (const int label : labels) dims.push_back(terms.sizes.at(label));
    return dims;
  };
  call.out(dims_of(terms.output));
  const int count = call.input_count();
  if (count == 1) {
    const bool sums = terms.output.size() < terms.inputs[0].size();
    call.emit(sums ? Op::Reduce : Op::Copy, sums ? Function::Sum : Function::Transpose, {0});
  }
  std::vector<int> held = terms.inputs[0];
  for (int i = 1; i < count; ++i) {
    const auto needed = [&](int label) {
      const auto has = [&](const std::vector<int>& labels) {
        return std::ranges::count(labels, label) > 0;
      };
      return has(terms.output) ||
             std::any_of(terms.inputs.begin() + i + 1, terms.inputs.end(), has);
    };
    const auto& next = terms.inputs[static_cast<std::size_t>(i)];
    held.insert(held.end(), next.begin(), next.end());
    std::ranges::sort(held);
    held.erase(std::unique(held.begin(), held.end()), held.end());
    const std::int64_t macs = product(dims_of(held));
    std::erase_if(held, std::not_fn(needed));
    const int target = i + 1 == count ? 0 : i;
    if (target != 0) call.out(target, dims_of(held), call.dtype(0));
    const Op op = product_op(call.tensor(i == 1 ? 0 : i), call.tensor(i));
    call.emit(op, Function::None, {i == 1 ? 0 : result(i - 1), i}, {result(target)}).depth =
        macs / std::max<std::int64_t>(product(dims_of(held)), 1);
  }
}

void recurrent(Call& call) {
  const bool quantized = call.is("DynamicQuantizeLSTM");  // Its matrices are transposed.
  const bool batch_first = call.integer("layout", 0) != 0;
  const Dims& x = call.dims(0, 3);
  const std::int64_t steps = x[batch_first ? 1 : 0];
  const std::int64_t batch = x[batch_first ? 0 : 1];
  const std::int64_t directions = call.dims(1, 3)[0];
  const std::int64_t hidden = call.dim(2, quantized ? 1 : 2);
  call.require_equal(x[2], call.dim(1, quantized ? 1 : 2), "the input size and the weights'");
  call.out(batch_first ? Dims{batch, steps, directions, hidden}
                       : Dims{steps, directions, batch, hidden});
  for (const int i : {1, 2}) {
    call.out(i, batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden},
             call.dtype(0));
  }
  call.mark_buffers({8, 9, 10, 11});
  Node& node = call.emit(Op::Recurrent);
  node.depth = call.in(1).elements() + call.in(2).elements();
  // Two biases and an activation for each gate, and the arithmetic that mixes the gates.
  node.flops_per_element = call.is("RNN") ? 3 : call.is("GRU") ? 20 : 26;
}

Node& emit_experts(Call& call, const Routing& routing, std::vector<Operand> operands, int bias,
                   int target, std::int64_t depth) {
  operands.push_back(bias);
  Node& node = call.emit(Op::Experts, Function::None, operands, {result(target)});
  node.depth = depth;
  node.biased = call.has(bias) ? 1 : 0;
  node.detail = routing;
  return node;
}

void grouped_matmul(Call& call) {
  const Dims weights = oriented(call, 1, "B");
  call.require_equal(call.dim(0, 1), weights.at(1), "the inner sizes");
  call.out({call.dim(0, 0), call.dim(2, 1), weights.at(2)});
  const Count experts = std::max<std::int64_t>(weights[0], 1);
  emit_experts(call, {experts, min(call.dim(2, 1), experts), call.dim(0, 0)}, {0, 1, 2}, 3, 0,
               weights[1]);
}

// One op for a whole expert layer: up (and gate), activation, down, and the weighted sum.
void mixture_of_experts(Call& call) {
  const bool quantized = call.is("QMoE");
  const int stride = quantized ? 3 : 2;  // Weights, scales if quantised, and bias.
  const std::int64_t hidden = call.dim(0, -1);
  const std::int64_t tokens = product(call.dims(0), 0, call.dims(0).size() - 1);
  const std::int64_t experts = call.dim(1, -1);
  const std::int64_t k = call.positive("k", 1);
  if (k > experts) throw call.clash("it picks more experts than there are");
  const Routing routing{experts, k, tokens};
  const auto width_of = [&](int matrix) {
    const int i = 2 + matrix * stride;
    const std::int64_t width = call.positive(fmt::format("fc{}_expert_weight_bits", matrix + 1),
                                             call.integer("expert_weight_bits", 4));
    const std::int64_t values = quantized
                                    ? times(call.in(i).elements(), bits(call.dtype(i))) / width
                                    : call.in(i).elements();
    if (quantized) call.mark_packed(i, values);
    if (quantized) call.mark_buffers({i + 1, 11 + matrix});
    return call.divide(values, times(experts, hidden), "weights");
  };
  const auto project = [&](int matrix, Operand from, int target, std::int64_t depth,
                           std::int64_t width) {
    const int i = 2 + matrix * stride;
    call.out(target, {tokens, k, width}, call.dtype(0));
    emit_experts(call, routing,
                 quantized ? std::vector{from, i, i + 1, 11 + matrix} : std::vector{from, i},
                 i + stride - 1, target, depth);
    if (matrix == 0) call.emitted.back().inputs.push_back(1);
  };
  const std::int64_t inner = width_of(1);
  const bool has_gate = call.has(2 + 2 * stride);
  project(0, 0, 1, hidden, width_of(0));
  if (has_gate) project(2, 0, 4, hidden, width_of(2));
  call.out(2, {tokens, k, inner}, call.dtype(0));
  call.emit(has_gate || width_of(0) > inner ? Op::ActMul : Op::Activation,
            named_activation(call.text("activation_type", "relu")),
            has_gate ? std::vector{result(1), result(4)} : std::vector{result(1)}, {result(2)});
  project(1, result(2), 3, inner, hidden);
  call.out(call.dims(0));
  call.emit(Op::Elementwise, Function::Sum, {result(3)}, {result(0)}).flops_per_element =
      2 * Count(k) - 1;
}

constexpr auto product_table = std::to_array<Rule>({
    {"MatMul ms:FusedMatMul ms:TransposeMatMul ms:FusedMatMulActivation", matmul},
    {"Gemm ms:FusedGemm ms:GemmFloat8", gemm},
    {"ms:QOrderedMatMul", ordered_matmul},
    {"ms:GemmFastGelu", gemm, Function::GeluTanh},
    {"MatMulInteger ms:MatMulInteger16", integer_matmul},
    {"QLinearMatMul", quantized_matmul},
    {"ms:QGemm", quantized_gemm},
    {"ms:DynamicQuantizeMatMul", dynamic_matmul},
    {"ms:MatMulIntegerToFloat", integer_to_float_matmul},
    {"ms:MatMulNBits ms:MatMulBnb4", packed_matmul},
    {"Einsum", einsum},
    {"RNN GRU LSTM ms:DynamicQuantizeLSTM", recurrent},
    {"GroupedMatMul", grouped_matmul},
    {"ms:MoE ms:QMoE", mixture_of_experts},
});

}  // namespace

std::span<const Rule> product_rules() { return product_table; }

}  // namespace ridgeline::onnx
