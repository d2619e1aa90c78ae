// Teaches `inspect` to recognise squeeze-and-excitation, then inspects the ONNX file it is given.
#include <iostream>
#include <ridgeline/core/error.hpp>
#include <ridgeline/report/inspection.hpp>

using namespace ridgeline;

// x * gate(expand(activation(squeeze(pool(x)))))
std::optional<Match> match_squeeze_excite(NodeView product) {
  const NodeView gate = product.source(Op::Activation);
  const NodeView expand = gate.source(Op::Conv);
  const NodeView squeeze = expand.source(Op::Activation).source(Op::Conv);
  const NodeView pool = squeeze.source(Op::Pool);
  if (!product.is(Op::Elementwise, Function::Mul) || !pool) return std::nullopt;
  Match match{.nodes = {pool.id(), squeeze.id(), expand.id(), gate.id(), product.id()}};
  match.evidence.add(0.8, "pooled channels pass a bottleneck and scale a map")
      .add_if(gate.is(Op::Activation, Function::Sigmoid), 0.5, "the gate is a sigmoid");
  match.hints.push_back({.text = "scaling inside the next convolution avoids {bytes} of traffic",
                         .bytes = 2 * product.result_bytes()});
  return match;
}

int main(int argc, char** argv) {
  try {
    register_pattern({"squeeze_excite", {Op::Elementwise}, match_squeeze_excite});
    std::cout << render(inspect(load_model(argc > 1 ? argv[1] : "model.onnx")),
                        OutputFormat::Table);
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
