#include "ridgeline/recognition/pattern.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/recognition/patterns.hpp"

namespace ridgeline {
namespace {

struct PatternRegistry {
  std::mutex mutex;
  std::vector<Pattern> added;
};

PatternRegistry& pattern_registry() {
  static PatternRegistry registry;
  return registry;
}

std::vector<Pattern> active_patterns() {
  std::vector<Pattern> patterns;
  for (const auto& group : {language_patterns(), vision_patterns(), recommender_patterns(),
                            tower_patterns(), graph_patterns(), diffusion_patterns()}) {
    patterns.insert(patterns.end(), group.begin(), group.end());
  }
  const std::scoped_lock lock(pattern_registry().mutex);
  for (const Pattern& pattern : pattern_registry().added) {
    std::erase_if(patterns, [&](const Pattern& other) { return other.name == pattern.name; });
    patterns.push_back(pattern);
  }
  return patterns;
}

double checked_weight(double weight) {
  if (weight >= 0 && weight <= 1) return weight;
  throw Error(fmt::format("a clue has the weight {}", weight), "give a weight from 0 to 1");
}

void add_hint(std::vector<Hint>& hints, const Hint& hint) {
  auto same = std::ranges::find(hints, hint.text, &Hint::text);
  if (same == hints.end()) return hints.push_back(hint);
  same->bytes += hint.bytes;
  same->flops += hint.flops;
  same->matches += hint.matches;
  same->reliefs.insert(same->reliefs.end(), hint.reliefs.begin(), hint.reliefs.end());
}

void limit_saving(Hint& hint, const Cost& total) {
  if (!hint.saves) return;
  hint.bytes = min(hint.bytes, total.bytes());
  hint.flops = min(hint.flops, total.flops);
}

// Each node takes a part of the saving that is in proportion to its work.
std::vector<Relief> shared_relief(const Hint& hint, const std::vector<NodeId>& nodes,
                                  const Scene& scene) {
  Cost all;
  for (const NodeId id : nodes) all.add(scene.cost_of(id));
  const auto part = [](Count saved, Count own, Count whole) {
    return saved >= whole ? own : Count::round(saved.real() * own.real() / whole.real());
  };
  std::vector<Relief> reliefs;
  for (const NodeId id : nodes) {
    const Cost& own = scene.cost_of(id);
    reliefs.push_back(
        {id, part(hint.bytes, own.bytes(), all.bytes()), part(hint.flops, own.flops, all.flops)});
  }
  return reliefs;
}

class Collector {
 public:
  explicit Collector(const Scene& scene) : scene_(scene) {}

  void add(const Pattern& pattern, Match match) {
    std::string key = pattern.name;
    for (const std::string& clue : match.evidence.clues()) key.append("\n").append(clue);
    for (const auto& attribute : match.attributes)
      key.append("\n").append(attribute.first).append(std::to_string(attribute.second));
    const auto [entry, fresh] = places_.emplace(std::move(key), findings_.size());
    if (fresh) {
      findings_.push_back({pattern.name, match.evidence.confidence(), match.evidence.clues(),
                           std::move(match.attributes)});
    }
    Finding& finding = findings_[entry->second];
    std::erase(match.nodes, no_node);
    std::ranges::sort(match.nodes);
    match.nodes.erase(std::unique(match.nodes.begin(), match.nodes.end()), match.nodes.end());
    for (const NodeId id : match.nodes) {
      if (id >= scene_.size()) {
        throw Error(
            fmt::format("the pattern '{}' names node {}, which the graph lacks", pattern.name, id),
            "return only nodes that were reached from the root");
      }
      finding.cost.add(scene_.cost_of(id));
    }
    for (Hint& hint : match.hints) {
      if (hint.reliefs.empty()) hint.reliefs = shared_relief(hint, match.nodes, scene_);
      add_hint(finding.hints, hint);
    }
    finding.matches.push_back(std::move(match.nodes));
  }

  std::vector<Finding> finish() {
    for (Finding& finding : findings_) {
      for (Hint& hint : finding.hints) limit_saving(hint, scene_.total());
    }
    std::ranges::stable_sort(findings_, std::greater(), &Finding::confidence);
    return std::move(findings_);
  }

 private:
  const Scene& scene_;
  std::vector<Finding> findings_;
  std::unordered_map<std::string, std::size_t> places_;
};

}  // namespace

Evidence& Evidence::add(double weight, std::string clue) {
  doubt_ *= 1 - checked_weight(weight);
  clues_.push_back(std::move(clue));
  return *this;
}

Evidence& Evidence::object_if(bool holds, double weight, std::string_view objection) {
  if (!holds) return *this;
  trust_ *= 1 - checked_weight(weight);
  clues_.push_back(fmt::format("but {}", objection));
  return *this;
}

std::string Hint::sentence() const {
  std::string result = replace_all(text, "{n}", format_exact(matches));
  result = replace_all(replace_all(result, "{s}", matches == 1 ? "" : "s"), "{bytes}",
                       format_bytes(bytes));
  return replace_all(result, "{flops}", format_si(flops.real(), "FLOP"));
}

void register_pattern(Pattern pattern) {
  if (pattern.name.empty() || !pattern.match)
    throw Error("a pattern lacks a name or a function", "give it both");
  const std::scoped_lock lock(pattern_registry().mutex);
  pattern_registry().added.push_back(std::move(pattern));
}

void unregister_pattern(const std::string& name) {
  const std::scoped_lock lock(pattern_registry().mutex);
  auto& added = pattern_registry().added;
  const auto latest = std::ranges::find(added.rbegin(), added.rend(), name, &Pattern::name);
  if (latest != added.rend()) added.erase(std::next(latest).base());
}

std::vector<std::string> pattern_names() {
  std::vector<std::string> names;
  for (const Pattern& pattern : active_patterns()) names.push_back(pattern.name);
  std::ranges::sort(names);
  return names;
}

std::vector<Finding> find_patterns(const Scene& scene) {
  const std::vector<Pattern> patterns = active_patterns();
  std::map<Op, std::vector<const Pattern*>> by_root;
  Collector collector(scene);
  const auto attempt = [&](const Pattern& pattern, NodeId id) {
    if (auto match = pattern.match(scene[id])) collector.add(pattern, std::move(*match));
  };
  for (const Pattern& pattern : patterns) {
    for (const Op op : pattern.roots) by_root[op].push_back(&pattern);
    if (pattern.roots.empty()) attempt(pattern, no_node);
  }
  for (NodeId id = 0; id < scene.size(); ++id) {
    if (scene.node(id).auxiliary || scene.node(id).outputs.empty()) continue;
    for (const Pattern* pattern : by_root[scene.node(id).op]) attempt(*pattern, id);
  }
  return collector.finish();
}

std::vector<Hint> rank_hints(const std::vector<Hint>& all, const Cost& total) {
  std::vector<Hint> hints;
  for (const Hint& hint : all) add_hint(hints, hint);
  for (Hint& hint : hints) limit_saving(hint, total);
  // Ranks by the share of the step that a hint saves. One that promises no saving, and only says
  // how much work it concerns, counts a tenth of that.
  std::ranges::stable_sort(hints, std::greater(), [&](const Hint& hint) {
    const double share = hint.bytes.real() / max(total.bytes(), 1).real() +
                         hint.flops.real() / max(total.flops, 1).real();
    return hint.saves ? share : std::min(share, 1.0) / 10;
  });
  return hints;
}

}  // namespace ridgeline
