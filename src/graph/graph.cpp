#include "ridgeline/graph/graph.hpp"

namespace ridgeline {

void Cost::add(const Cost& other, Count times) {
  flops += other.flops * times;
  linear_flops += other.linear_flops * times;
  attention_flops += other.attention_flops * times;
  matmul_flops += other.matmul_flops * times;
  weight_bytes += other.weight_bytes * times;
  input_bytes += other.input_bytes * times;
  output_bytes += other.output_bytes * times;
  link_bytes += other.link_bytes * times;
}

TensorId Graph::add(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(tensors.size() - 1);
}

TensorId Graph::storage_of(TensorId id) const {
  while (tensors[id].view_of != no_tensor) id = tensors[id].view_of;
  return id;
}

std::vector<Count> Graph::block_counts() const {
  std::vector<Count> counts(blocks.size());
  for (const Layer& layer : layers) counts[layer.block] += 1;
  return counts;
}

}  // namespace ridgeline
