#pragma once

#include "ridgeline/recognition/category.hpp"

namespace ridgeline {

/// A run of like parts, as in 12 x "attention, MLP".
struct OutlineEntry {
  std::string tower;  ///< The lineage that it works on.
  std::string parts;
  Count count;
  Count flops;  ///< Of the whole run, with the small ops that follow each part.
  std::vector<NodeId> nodes = {};
};

/// Modules that differ only in their numbers, as in "layers.*.mlp".
struct ModuleSummary {
  std::string path;
  std::string type;  ///< Known for PyTorch modules only.
  Count count;
  Count parameters;  ///< Summed over these modules and their submodules.
  Count flops;
  std::vector<NodeId> nodes = {};
};

struct Structure {
  std::string architecture;
  /// The layers that mix a sequence or a graph; without any, the most matrix products on a path.
  Count depth;
  /// The hidden size, or the most channels of a convolution.
  Count width;
  Count parameters;
  std::vector<OutlineEntry> outline;
  /// Parents first. This alone comes from names, and is empty for a file that has none.
  std::vector<ModuleSummary> modules;
};

Structure describe_structure(const Survey& survey, const std::vector<Finding>& findings,
                             Category category);

std::vector<OutlineEntry> outline_of(const Scene& scene, const std::vector<Finding>& findings);
std::vector<ModuleSummary> summarize_modules(const Scene& scene);

}  // namespace ridgeline
