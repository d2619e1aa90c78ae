#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ridgeline/graph/graph.hpp"

namespace ridgeline::onnx {

/// Some of a model's nodes, to be written as a model of their own.
struct Piece {
  std::string file;
  std::vector<std::uint32_t> sources;  ///< Indices into `Graph::sources`.
  /// Set by writing. A piece with no outputs is dead code, and gets no file.
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
};

/// Copies nodes and weights from a mapped file, so memory does not grow with the weights.
class FragmentWriter {
 public:
  /// With `shared_weights`, large ones go once into weights.bin, whatever the number of pieces.
  /// That is also done for a model that has external data or is over 1 GiB.
  FragmentWriter(const std::string& model_path, const std::string& folder, bool shared_weights);
  ~FragmentWriter();
  FragmentWriter(const FragmentWriter&) = delete;
  FragmentWriter& operator=(const FragmentWriter&) = delete;

  /// `pieces` hold every node once, in the order they run. `graph` is the model as read, whose
  /// shapes become fixed, and `names` are those to give its nodes. Folded nodes are repeated
  /// wherever they are needed.
  void write(std::vector<Piece>& pieces, const Graph& graph, const std::vector<std::string>& names);

  /// Completes weights.bin.
  void finish();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace ridgeline::onnx
