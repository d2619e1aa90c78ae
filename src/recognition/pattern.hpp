#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/recognition/scene.hpp"

namespace ridgeline {

/// Observations for and against a claim, and the confidence that follows from them.
class Evidence {
 public:
  /// Each clue removes `weight` (0 to 1) of the doubt that is left.
  Evidence& add(double weight, std::string clue);
  Evidence& add_if(bool holds, double weight, std::string_view clue) {
    return holds ? add(weight, std::string(clue)) : *this;
  }
  /// Each objection takes `weight` (0 to 1) of the confidence away.
  Evidence& object_if(bool holds, double weight, std::string_view objection);

  double confidence() const { return (1 - doubt_) * trust_; }
  const std::vector<std::string>& clues() const { return clues_; }

 private:
  std::vector<std::string> clues_;
  double doubt_ = 1;
  double trust_ = 1;
};

/// The kinds of hint that the planner acts on.
enum class Advice : std::uint8_t { Other, RunSideBySide, LargerBatch };

/// What following a hint takes off one node's work.
struct Relief {
  NodeId node = no_node;
  Count bytes = 0;
  Count flops = 0;
  NodeId host = no_node;  ///< The node whose kernel then does what is left, if not its own.
};

/// Advice, with the bytes and FLOPs that it concerns.
/// Equal hints of several matches are summed.
struct Hint {
  /// "{n}" stands for the number of matches, "{s}" for a plural's ending, and "{bytes}" and
  /// "{flops}" for the two sums.
  std::string text;
  Count bytes = 0;
  Count flops = 0;
  /// True if following the hint saves `bytes` and `flops`; false if they are the work it concerns.
  bool saves = true;
  /// Whether a placement must keep each match's nodes on one device.
  bool keep_together = false;
  Count matches = 1;
  Advice advice = Advice::Other;
  /// Where it saves. If a pattern leaves this empty, the match's nodes share the saving.
  std::vector<Relief> reliefs = {};
  /// For a hint that changes types, and so kernels: makes a graph follow it. It is timed by that.
  std::function<void(Graph&)> change = nullptr;
  std::optional<double> saved_ms = std::nullopt;  ///< Of the step, on a device.

  /// `text` with its placeholders filled in.
  std::string sentence() const;
};

struct Match {
  std::vector<NodeId> nodes;
  Evidence evidence;
  std::vector<Hint> hints = {};
  /// Figures such as "heads" and "head_size".
  std::map<std::string, std::int64_t> attributes = {};
};

struct Pattern {
  std::string name;
  /// It is tried at every node with one of these ops; with none, once, on an empty view.
  std::vector<Op> roots;
  std::function<std::optional<Match>(NodeView)> match;
};

/// Adds a pattern for all later inspections. It hides an earlier one of the same name.
void register_pattern(Pattern pattern);
/// Removes the latest registered pattern of that name. The built-in ones stay.
void unregister_pattern(const std::string& name);
std::vector<std::string> pattern_names();

/// The matches of one pattern that have the same evidence and attributes.
struct Finding {
  std::string name;
  double confidence = 0;
  std::vector<std::string> evidence;
  std::map<std::string, std::int64_t> attributes;
  std::vector<Hint> hints;                   ///< Summed over the matches.
  std::vector<std::vector<NodeId>> matches;  ///< The subgraph of each.
  Cost cost;                                 ///< Of all those nodes.
};

/// Every pattern's findings, by falling confidence.
std::vector<Finding> find_patterns(const Scene& scene);

/// Sums equal hints, and puts first those that are worth most of `total`. None saves more than it.
std::vector<Hint> rank_hints(const std::vector<Hint>& all, const Cost& total);

}  // namespace ridgeline
