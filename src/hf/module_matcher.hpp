#pragma once

#include <memory>
#include <string>
#include <vector>

namespace ridgeline::hf {

/// Matches module names against the patterns of a quantisation config. Checkpoints of one model
/// disagree on leading "model." and "language_model.", so those are not compared.
class ModuleMatcher {
 public:
  explicit ModuleMatcher(const std::vector<std::string>& patterns);

  /// Whether a pattern matches the module or one that holds it.
  bool matches(const std::string& module);

  /// The patterns that have not matched anything yet.
  std::vector<std::string> unused() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ridgeline::hf
