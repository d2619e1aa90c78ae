// What profiling and building share. For source files only.
#pragma once

#include "ridgeline/backends/attribute.hpp"
#include "ridgeline/backends/worker.hpp"

namespace ridgeline {

/// Writes consecutive layers as files. Each of `ends` is a file's name and the layer after its
/// last.
inline std::vector<onnx::Piece> write_pieces(
    onnx::FragmentWriter& writer, const Chain& chain,
    const std::vector<std::pair<std::string, std::size_t>>& ends) {
  const Graph& file = chain.source_graph;
  std::vector<onnx::Piece> pieces;
  std::size_t layer = 0;
  for (const auto& [name, end] : ends) {
    auto& sources = pieces.emplace_back(onnx::Piece{name, {}}).sources;
    for (; layer < end; ++layer) {
      for (const NodeId id : chain.groups[layer].source)
        sources.push_back(file.nodes[id].sources[0]);
    }
  }
  writer.write(pieces, file, unique_node_names(file));
  return pieces;
}

/// The narrowest type that the model has a layer in. A stage is converted only to go below it.
inline DType model_precision(const Chain& chain) {
  DType narrowest = chain.graph.info.dtype;
  for (const CostLayer& layer : chain.layers) {
    if (bits(*layer.precision) < bits(narrowest)) narrowest = *layer.precision;
  }
  return narrowest;
}

}  // namespace ridgeline
