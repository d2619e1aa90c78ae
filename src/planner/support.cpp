// The DLA's limits are those of NvInfer.h in TensorRT 10.3 and of NVIDIA's developer guide.
#include "ridgeline/planner/support.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"

namespace ridgeline {
namespace {

using Sizes = std::vector<Count>;

// The ONNX op that a node of a config or a trace would be exported as.
std::string onnx_type_of(const Graph& graph, const Node& node) {
  if (graph.info.source == "onnx") return graph.sources[node.sources[0]].type;
  const std::string function(name_of(node.function));
  switch (node.op) {
    case Op::Linear:
      return "MatMul";
    case Op::Pool:
      return node.function == Function::Max ? "MaxPool" : "AveragePool";
    case Op::Norm:
      return replace_all(function, "Norm", "Normalization");
    case Op::Activation:
      return replace_all(function, "ReLU", "Relu");
    case Op::View:
    case Op::Copy:
    case Op::Elementwise:
      return function.empty() ? std::string(name_of(node.op)) : function;
    default:
      return std::string(name_of(node.op));
  }
}

std::string kernel_refusal(Op op, const Kernel& kernel) {
  if (kernel.rank != 2) return fmt::format("{} is not over two axes", name_of(op));
  const Count side = max(kernel.size, kernel.longest_side);
  const Count stride = max(kernel.stride, kernel.longest_stride);
  const auto over = [&](std::string_view what, int most) {
    return fmt::format("{} has {} over {}", name_of(op), what, most);
  };
  if (op == Op::Pool) {
    return side > 8              ? over("a window", 8)
           : stride > 16         ? over("a stride", 16)
           : kernel.padding > 7  ? over("padding", 7)
           : kernel.dilation > 1 ? "Pool is dilated"
                                 : "";
  }
  if (side > 32) return over("a kernel", 32);
  if (op == Op::ConvTranspose) {
    return kernel.groups > 1     ? "ConvTranspose is grouped"
           : kernel.padding      ? "ConvTranspose is padded"
           : kernel.dilation > 1 ? "ConvTranspose is dilated"
           : stride > 32         ? over("a stride", 32)
                                 : "";
  }
  return stride > 8               ? over("a stride", 8)
         : kernel.dilation > 32   ? over("a dilation", 32)
         : kernel.padding >= side ? "Conv has padding that is not under its kernel size"
                                  : "";
}

std::string resize_refusal(const Node& node, const Sizes& in, const Sizes& out) {
  if (in.size() != 4 || out.size() != 4 || in[0] != out[0] || in[1] != out[1])
    return "Resize changes more than height and width";
  if (node.flops_per_element > 8) return "Resize is cubic";
  const int most = node.flops_per_element ? 4 : 32;
  for (const std::size_t axis : {2U, 3U}) {
    if (!in[axis] || out[axis] % in[axis] != 0 || out[axis] / in[axis] > most)
      return fmt::format("Resize is not by a whole factor up to {}", most);
  }
  return "";
}

std::string layout_refusal(const std::string& type, const Node& node, const Sizes& in,
                           const Sizes& out) {
  if (type == "Concat") {
    Sizes along_channels = in;
    const std::size_t channel = std::max<std::size_t>(in.size(), 4) - 3;
    if (in.size() == out.size() && channel < in.size()) along_channels[channel] = out[channel];
    return along_channels == out && node.inputs.size() > 1 ? ""
                                                           : "Concat is not along the channels";
  }
  if (type != "Slice" && type != "Split") return "";
  if (in.size() != 4 || out.size() != 4) return type + " is not of rank 4";
  if (node.get<Kernel>() != nullptr) return "Slice has a step";
  return in[0] == out[0] ? "" : type + " is along the batch";
}

std::string dla_refusal(const Graph& graph, const Node& node, const Step& step,
                        const std::string& type) {
  std::vector<Sizes> shapes;  // Of what is computed: inputs first.
  for (const IdList* operands : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *operands) {
      const Tensor& tensor = graph.tensors[id];
      if (tensor.is_static()) continue;
      const DType dtype = tensor.format.dtype;
      if (!is_float(dtype) && dtype != DType::Int8 && type != "Equal")
        return "an operand is not a float";
      Sizes& sizes = shapes.emplace_back();
      for (const Dim& dim : tensor.shape) sizes.push_back(step[dim]);
      const std::size_t leading = sizes.size() - std::min<std::size_t>(sizes.size(), 3);
      if (step.elements(std::span(tensor.shape).first(leading)) > 4096)
        return "the batch is over 4096";
      if (std::ranges::any_of(sizes, [](Count size) { return size > 8192; }))
        return "a dimension is over 8192";
    }
  }
  if (shapes.size() < 2) return "";
  const bool second_varies = node.inputs.size() > 1 && !graph.tensors[node.inputs[1]].is_static();
  if (second_varies && (is_contraction(node.op) || type == "PRelu"))
    return type + " has a second operand that is not constant";
  const auto* kernel = node.get<Kernel>();
  if (type == "LRN") {
    const bool allowed = node.depth.size % 2 == 1 && node.depth.size >= 3 && node.depth.size <= 9;
    return allowed ? "" : "LRN has a window other than 3, 5, 7 or 9";
  }
  if (kernel != nullptr && node.function != Function::Slice)
    return kernel_refusal(node.op, *kernel);
  if (node.op == Op::Resize) return resize_refusal(node, shapes.front(), shapes.back());
  return layout_refusal(type, node, shapes.front(), shapes.back());
}

}  // namespace

std::string refusal_of(const Processor& processor, const Graph& graph, const Node& node,
                       const Step& step) {
  if (node.op == Op::Constant || node.op == Op::AllReduce) return "";
  const auto bounded = [&](TensorId id) { return graph.tensors[id].bounded; };
  if (processor.static_shapes &&
      (std::ranges::any_of(node.inputs, bounded) || std::ranges::any_of(node.outputs, bounded)))
    return "a shape depends on data";
  const bool dla = processor.kind == "dla";
  if (!dla && processor.ops.empty()) return "";
  const std::string type = onnx_type_of(graph, node);
  if (type == "Identity" || type == "Dropout") return "";
  if (!processor.ops.empty() && std::ranges::count(processor.ops, type) == 0) {
    const bool scales = node.op == Op::Quantize || node.op == Op::Dequantize;
    return scales && dla ? "Q/DQ nodes must first be folded into scales"
                         : type + " is not supported";
  }
  return dla ? dla_refusal(graph, node, step, type) : "";
}

}  // namespace ridgeline
