// A denoiser takes a sample and a step, lets the step steer its blocks, and gives a like sample.
#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/units.hpp"
#include "ridgeline/recognition/patterns.hpp"

namespace ridgeline {
namespace {

// Whether the shapes differ at most in their channels: a denoiser may also take a mask, or also
// predict a variance. Channels follow the batch, or come last.
bool same_but_for_channels(const std::vector<Count>& in, const std::vector<Count>& out) {
  if (in.size() != out.size() || in.size() < 2 || in[0] != out[0]) return false;
  if (in.size() == 2) return in == out;
  return std::equal(in.begin() + 2, in.end(), out.begin() + 2) ||
         (in.size() == 3 && in[1] == out[1]) ||
         (in.size() == 5 && in[1] == out[1] && in[4] == out[4]);
}

bool is_one_number_each(const std::vector<Count>& shape) {
  return shape.size() < 2 ||
         std::all_of(shape.begin() + 1, shape.end(), [](Count size) { return size == 1; });
}

// The largest real input of which an output has the shape.
TensorId find_sample(const Scene& scene) {
  TensorId sample = no_tensor;
  for (const TensorId id : scene.graph().inputs) {
    const auto shape = scene.shape_of(id);
    const bool returns = std::ranges::any_of(scene.graph().outputs, [&](TensorId output) {
      return same_but_for_channels(shape, scene.shape_of(output));
    });
    if (returns && scene.tensor(id).kind == Kind::Input && !is_one_number_each(shape) &&
        is_float(scene.tensor(id).format.dtype) &&
        (sample == no_tensor || scene.elements_of(id) > scene.elements_of(sample)))
      sample = id;
  }
  return sample;
}

// What a tensor is computed from.
enum Descent : std::uint8_t { FromSample = 1, FromStep = 2, FromSines = 4, FromTable = 8 };

std::optional<Match> match_step_conditioning(NodeView whole) {
  const Scene& scene = whole.scene();
  const TensorId sample = scene.graph().is_flat() ? find_sample(scene) : no_tensor;
  if (sample == no_tensor) return std::nullopt;
  std::vector<unsigned> descent(scene.graph().tensors.size());
  for (const TensorId id : scene.graph().inputs) {
    const auto shape = scene.shape_of(id);
    const Count numbers = scene.elements_of(id);
    if (is_one_number_each(shape) && (numbers == 1 || numbers == scene.shape_of(sample)[0]))
      descent[id] = FromStep;
  }
  descent[sample] = FromSample;

  Match match;
  Hint ahead{.text =
                 "the step's embedding and its projections do not read the sample: computing "
                 "them once for a schedule saves {bytes} of traffic in each step"};
  Count entries;
  unsigned entering = 0;
  for (NodeId id = 0; id < scene.size(); ++id) {
    const NodeView node = scene[id];
    unsigned all = 0;
    unsigned steering = 0;
    for (const TensorId input : scene.data_inputs(id)) {
      all |= descent[input];
      if ((descent[input] & FromSample) == 0) steering |= descent[input];
    }
    if ((all & FromSample) != 0 && steering != 0) {
      entries += 1;
      entering |= steering;
    } else if (all != 0 && (all & FromSample) == 0) {
      if (node.is(Op::Elementwise, Function::Sin)) all |= FromSines;
      if (node.is(Op::Embedding)) all |= FromTable;
      match.nodes.push_back(id);
      ahead.bytes += node.cost().bytes();
      ahead.flops += node.cost().flops;
    }
    for (const TensorId output : node.node().outputs)
      descent[output] = (all & FromSample) != 0 ? unsigned{FromSample} : all;
  }
  if (!entries || match.nodes.empty()) return std::nullopt;

  const bool sines = (entering & FromSines) != 0;
  match.attributes = {{"entries", entries.value()}, {"sinusoidal", sines}};
  match.evidence
      .add(0.45, fmt::format("one number for each sample steers the network at {}",
                             plural(entries, "point")))
      .add(0.3, "the result has the shape of the input")
      .add_if(entries > 1, 0.4, "it enters block after block")
      .add_if(sines, 0.75, "it is first spread over sines of many frequencies, as a timestep is")
      .object_if(!sines && (entering & FromTable) != 0, 0.3,
                 "it picks a row of a table, as a class label does");
  advise(match, ahead);
  return match;
}

}  // namespace

std::vector<Pattern> diffusion_patterns() {
  return {{"step_conditioning", {}, match_step_conditioning}};
}

}  // namespace ridgeline
