#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ridgeline/graph/graph.hpp"

namespace ridgeline {

/// The format of a weight matrix that a name such as "fp8-block" or "nvfp4" stands for.
Format weight_format(std::string_view name);

/// A matrix that quantisers may convert. Routers and one-row gates are not among them.
struct Matrix {
  TensorId tensor;
  NodeId node;
  bool is_head;  ///< It produces the model's output.
};

std::vector<Matrix> quantizable_matrices(const Graph& graph);

/// With a 16- or 32-bit name, the whole model runs in that type. With a quantised one, matrices
/// take that format, except in heads and towers; "mxfp4" converts experts only.
void set_weight_dtype(Graph& graph, std::string_view name);

void set_kv_dtype(Graph& graph, std::string_view name);

}  // namespace ridgeline
