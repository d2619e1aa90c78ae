// Convolutions, patches, and the ways that branches fork and join.
#include <algorithm>
#include <set>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/recognition/patterns.hpp"

namespace ridgeline {
namespace {

bool is_convolution(NodeView node) { return node.is(Op::Conv) || node.is(Op::ConvTranspose); }

std::optional<Match> match_conv_backbone(NodeView whole) {
  const Scene& scene = whole.scene();
  Match match;
  Count flops;
  Count rank;
  bool activated = false;
  std::set<Count> resolutions;
  for (NodeId id = 0; id < scene.size(); ++id) {
    const NodeView conv = scene[id];
    const auto* kernel = conv.node().get<Kernel>();
    // The short convolution of a state-space layer is no backbone.
    if (!is_convolution(conv) || kernel == nullptr || conv.node().outputs.size() != 1) continue;
    match.nodes.push_back(id);
    flops += conv.cost().matmul_flops;
    rank = max(rank, kernel->rank);
    resolutions.insert(conv.width());
    activated |= conv.sink().is(Op::Norm, Function::BatchNorm) || conv.sink().is(Op::Activation);
  }
  if (match.nodes.size() < 2) return std::nullopt;
  const double share = flops.real() / max(scene.total().matmul_flops, 1).real();
  match.attributes = {{"convolutions", std::ssize(match.nodes)}, {"rank", rank.value()}};
  match.evidence
      .add(0.4 + 0.45 * share,
           fmt::format("{} in {}-D do {:.0f}% of the matrix work",
                       plural(match.nodes.size(), "convolution"), rank, 100 * share))
      .add_if(resolutions.size() > 1, 0.5,
              fmt::format("they work at {} resolutions", resolutions.size()))
      .add_if(activated, 0.3, "activations follow them");
  return match;
}

// The first product on an image, if it turns each patch into one vector.
std::optional<Match> match_patch_embedding(NodeView root) {
  const Scene& scene = root.scene();
  const TensorId input = scene.data_input(root.id());
  if (input == no_tensor || root.lineage() != Image || scene.depth_of(input) > 0)
    return std::nullopt;
  const auto* kernel = root.node().get<Kernel>();
  const bool tiles = kernel != nullptr && kernel->stride >= 2 && kernel->size == kernel->stride;
  const bool overlaps =
      kernel != nullptr && kernel->stride >= 4 && root.sink().is(Op::Norm, Function::LayerNorm);
  const bool reshaped = kernel == nullptr && root.shape().size() >= 3;
  if (!tiles && !overlaps && !reshaped) return std::nullopt;
  Match match{.nodes = {root.id()}};
  if (kernel != nullptr) match.attributes["patch_size"] = kernel->stride.value();
  match.evidence
      .add(tiles ? 0.8 : 0.6,
           kernel != nullptr
               ? fmt::format("the image is cut into patches {} pixels apart", kernel->stride)
               : "the image is reshaped into patches and projected")
      .add_if(tiles && kernel->size >= 8, 0.5, "the patches are large and do not overlap")
      .add_if(!root.sink().is(Op::Activation), 0.3, "no activation follows");
  return match;
}

std::optional<Match> match_pooling(NodeView root) {
  const Scene& scene = root.scene();
  const TensorId input = scene.data_input(root.id());
  const bool averages = root.is(Op::Reduce, Function::Mean) && (root.lineage() & Image) != 0;
  if (input == no_tensor || (!root.is(Op::Pool) && !averages)) return std::nullopt;
  Match match{.nodes = {root.id()}};
  match.evidence
      .add(root.is(Op::Pool) ? 0.85 : 0.6, root.node().function == Function::Max
                                               ? "the largest of each window is kept"
                                               : "positions are averaged")
      .add_if(scene.elements_of(root.node().outputs[0]) < scene.elements_of(input), 0.5,
              "the map shrinks");
  return match;
}

std::optional<Match> match_normalization(NodeView root) {
  const bool learned = root.scene().weight_of(root.id()) != no_tensor;
  Match match{.nodes = {root.id()}};
  match.evidence.add(0.85, std::string(name_of(root.node().function)))
      .add_if(learned, 0.5, "it has a learned scale");
  return match;
}

// The number of matrix products on each of two branches, since the tensor that both start from.
struct Fork {
  Count first;
  Count second;
};

std::optional<Fork> find_fork(const Scene& scene, TensorId a, TensorId b) {
  constexpr int longest_branch = 96;
  Fork fork;
  for (int step = 0; step < longest_branch && a != no_tensor && b != no_tensor; ++step) {
    if (a == b) return fork;
    const NodeId from_a = scene.producer(a);
    const NodeId from_b = scene.producer(b);
    if (from_a == from_b) return from_a == no_node ? std::nullopt : std::optional(fork);
    // Stepping back from the later node means that neither branch overshoots the fork.
    if (from_b == no_node || (from_a != no_node && from_a > from_b)) {
      if (is_contraction(scene.node(from_a).op)) fork.first += 1;
      a = scene.data_input(from_a);
    } else {
      if (is_contraction(scene.node(from_b).op)) fork.second += 1;
      b = scene.data_input(from_b);
    }
  }
  return std::nullopt;
}

std::optional<Match> match_residual(NodeView add) {
  const auto inputs = add.scene().data_inputs(add.id());
  if (inputs.size() < 2 ||
      (add.node().op == Op::Elementwise && add.node().function != Function::Add))
    return std::nullopt;
  if (add.is(Op::Norm) && add.node().results > 1) return std::nullopt;
  const auto fork = find_fork(add.scene(), inputs[0], inputs[1]);
  if (!fork || fork->first == fork->second || min(fork->first, fork->second) > 1)
    return std::nullopt;
  const bool identity = !fork->first || !fork->second;
  Match match{.nodes = {add.id()}};
  match.evidence.add(0.75, "a branch is added to what it started from")
      .add(identity ? 0.7 : 0.3,
           identity ? "the shortcut is the identity" : "the shortcut is one projection");
  // Of two products that could take the sum, the later has both operands at hand.
  NodeView product = add.scene()[no_node];
  for (const NodeView& source : add.sources()) {
    if (source && (!product || source.id() > product.id())) product = source;
  }
  if (add.is(Op::Elementwise) && product && is_contraction(product.node().op) &&
      product.sink() == add) {
    advise_folding(
        match,
        "fusing {n} residual add{s} into the matrix product before each avoids {bytes} of traffic",
        product, add);
  }
  return match;
}

std::optional<Match> match_parallel_branches(NodeView join) {
  constexpr std::size_t most_compared = 8;
  const Scene& scene = join.scene();
  const auto inputs = scene.data_inputs(join.id());
  if (join.node().function != Function::Concat && join.node().function != Function::Add)
    return std::nullopt;
  Count branches = 1;
  for (std::size_t i = 0; i + 1 < inputs.size() && i < most_compared; ++i) {
    const auto fork = find_fork(scene, inputs[i], inputs.back());
    const bool both_work = fork && fork->first && fork->second;
    if (both_work &&
        (join.is(Op::Copy) || fork->first == fork->second || min(fork->first, fork->second) > 1))
      branches += 1;
  }
  if (branches == 1) return std::nullopt;
  Match match{.nodes = {join.id()}, .attributes = {{"branches", branches.value()}}};
  match.evidence
      .add(0.7,
           fmt::format("{} branches with products of their own start from one tensor", branches))
      .add_if(join.is(Op::Copy), 0.5, "their results are concatenated");
  match.hints.push_back({.text = "the branches before {n} join{s} can run side by side"});
  if (join.is(Op::Copy)) {
    advise(match,
           {.text = "writing branches straight into {n} concatenation{s} avoids {bytes} of traffic",
            .bytes = join.cost().bytes()});
  }
  return match;
}

// Whether a feature map comes from an upsampling, with at most one matrix product in between.
bool is_upsampled(const Scene& scene, TensorId id) {
  for (int step = 0, products = 0; step < 8 && products < 2 && id != no_tensor; ++step) {
    const NodeId maker = scene.producer(id);
    if (maker == no_node || scene.data_inputs(maker).size() != 1) return false;
    const TensorId input = scene.data_input(maker);
    if (input != no_tensor && (scene.is(maker, Op::Resize) || scene.is(maker, Op::ConvTranspose))) {
      const auto before = scene.shape_of(input);
      const auto after = scene.shape_of(id);
      return before.size() == after.size() && before.size() > 2 && after[2] > before[2];
    }
    products += is_contraction(scene.op_of(maker)) ? 1 : 0;
    id = input;
  }
  return false;
}

// As in a U-Net or a feature pyramid: an early feature map joins a deeper one that was upsampled.
std::optional<Match> match_skip_connection(NodeView join) {
  if (join.node().function != Function::Concat && join.node().function != Function::Add)
    return std::nullopt;
  const Scene& scene = join.scene();
  const auto inputs = scene.data_inputs(join.id());
  if (inputs.size() < 2 || scene.tensor(inputs[0]).shape.size() < 3) return std::nullopt;
  const auto [early, late] =
      std::ranges::minmax(inputs, {}, [&](TensorId id) { return scene.depth_of(id); });
  if (scene.depth_of(late) <= scene.depth_of(early) || scene.lineage_of(early) == 0 ||
      !is_upsampled(scene, late) || is_upsampled(scene, early))
    return std::nullopt;
  Match match{.nodes = {join.id()}};
  match.evidence.add(0.75, "an early map is joined to a deeper one that was enlarged again")
      .add_if(join.is(Op::Copy), 0.5, "the two are concatenated");
  advise(match, {.text = "a cut through the deeper layers must also hand over {n} skip "
                         "connection{s}, of {bytes} in all",
                 .bytes = bytes(scene.tensor(early), scene.step()),
                 .saves = false});
  return match;
}

}  // namespace

std::vector<Pattern> vision_patterns() {
  return {
      {"conv_backbone", {}, match_conv_backbone},
      {"patch_embedding", {Op::Conv, Op::Linear}, match_patch_embedding},
      {"pooling", {Op::Pool, Op::Reduce}, match_pooling},
      {"normalization", {Op::Norm}, match_normalization},
      {"residual", {Op::Elementwise, Op::Norm}, match_residual},
      {"parallel_branches", {Op::Copy, Op::Elementwise}, match_parallel_branches},
      {"skip_connection", {Op::Copy, Op::Elementwise}, match_skip_connection},
  };
}

}  // namespace ridgeline
