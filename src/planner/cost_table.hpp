#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "ridgeline/core/dtype.hpp"
#include "ridgeline/core/json.hpp"

namespace ridgeline {

class JsonFields;

/// Where a figure comes from. An apportioned time is a share of one measurement of several layers.
enum class Basis : std::uint8_t { Given, Estimated, Measured, Apportioned };

std::string_view name_of(Basis basis);

struct LayerCost {
  double time_ms = 0;
  double energy_mj = 0;
  Count memory_bytes = 0;  ///< Weights and caches.
  std::optional<DType> precision = std::nullopt;
  Basis basis = Basis::Given;
  /// How far the model's outputs move when this layer alone runs so. Errors add as squares.
  std::optional<double> error = std::nullopt;
};

struct NamedTensor {
  std::string name;
  Count bytes;
};

/// A layer's share of the model's own inputs and outputs, as `count_traffic` works it out.
struct LayerTraffic {
  Count input_bytes = 0;   ///< Inputs that no earlier layer reads.
  Count held_bytes = 0;    ///< Inputs that have been read, and that a later layer reads again.
  Count result_bytes = 0;  ///< Outputs that it writes.
};

/// Nodes that no placement separates.
struct CostLayer {
  std::string name;
  Count output_bytes;  ///< All that is alive between it and the next.
  /// By device; nothing where the device cannot run it, and then perhaps a reason.
  std::vector<std::optional<LayerCost>> costs = {};
  std::vector<std::string> refusals = {};
  std::vector<std::string> nodes = {};
  std::vector<std::string> reads = {};   ///< Tensors from other layers, and inputs of the model.
  std::vector<NamedTensor> writes = {};  ///< Tensors for other layers, and outputs of the model.
  std::optional<DType> precision = std::nullopt;  ///< As the model has it.
  Count batch = 0;                                ///< As a DLA counts it; 0 if it is not known.
  Count uncosted_nodes = 0;  ///< Those with no cost rule or no size, which an estimate leaves out.
  LayerTraffic traffic = {};
  Count moved_bytes = 0;  ///< To and from memory, in its own precision; 0 if that is not known.
  Count flops = 0;        ///< Likewise.

  /// The same when it runs in that type. Where it is not known, its output stands in for it.
  double moved_bytes_in(std::optional<DType> type) const {
    const double bytes = (moved_bytes ? moved_bytes : output_bytes).real();
    return type && precision ? bytes * bits(*type) / bits(*precision) : bytes;
  }
};

/// Tasks that overlap in one memory slow each other. Each draws a share of `gb_per_s`, and takes
/// 1 + `factor` x its share x the others' shares as long.
struct Contention {
  double factor = 1;
  double gb_per_s = 0;
  Basis basis = Basis::Given;

  /// The share of a task that moves so many bytes in that time.
  double demand(double bytes, double ms) const {
    return ms > 0 ? std::min(bytes / ms / (1e6 * gb_per_s), 1.0) : 0;
  }
};

struct Transition {
  double time_base_ms = 0;
  double time_per_mib_ms = 0;
  double energy_base_mj = 0;
  double energy_per_mib_mj = 0;

  double time_ms(Count bytes) const { return time_base_ms + time_per_mib_ms * mib(bytes); }
  double energy_mj(Count bytes) const { return energy_base_mj + energy_per_mib_mj * mib(bytes); }
  static double mib(Count bytes) { return bytes.real() / 0x1p20; }
  bool operator==(const Transition&) const = default;
};

/// From where the model's inputs start to a device, and from it to where the outputs end.
struct HostLinks {
  Transition in = {};
  Transition out = {};
  bool operator==(const HostLinks&) const = default;
};

struct CostDevice {
  std::string name;
  std::string kind = {};
  std::string node = "local";
  Count max_fragments = 0;  ///< 0 if there is no limit.
  std::string memory_pool = {};
  std::optional<Count> memory_bytes = std::nullopt;  ///< Of the pool, less room for activations.
  Count max_weight_bytes = 0;    ///< Of all its layers; 0 if only the pool limits them.
  Count max_internal_bytes = 0;  ///< Of the tensors within one fragment; 0 if there is no limit.
  bool static_shapes = false;
  /// Zeros where nothing moves, or the layers' times hold the copies. Nothing if it is not stated.
  std::optional<HostLinks> host = std::nullopt;
  /// The device that this one is, in another precision. The two share fragments and that device's
  /// limits, and changing between them is priced but is no transition.
  std::optional<std::uint32_t> variant_of = std::nullopt;
  /// A variant that the platform does not list as a device. Only a plan with a budget may use it.
  bool needs_budget = false;
  /// The most that it was measured to reach, where its platform only guesses; otherwise 0.
  double roof_tflops = 0;
  double roof_gb_per_s = 0;
};

/// The model that a table or a plan was made for. All is empty if that is not known.
struct ModelRecord {
  std::string name;
  std::string path;
  std::string source;
  std::string hash;
  std::vector<std::pair<std::string, std::vector<Count>>> shapes;  ///< Of its inputs.
  std::vector<std::string> outputs;
  /// What `inspect` found that bears on how a plan runs.
  bool independent_towers = false;
  bool splits_into_batches = false;
  std::string retyped_by = {};                   ///< As in `Model`. Such a plan cannot be built.
  std::vector<std::string> dynamic_inputs = {};  ///< Those whose file leaves a size open.
  Count step_flops = 0;  ///< Tells one step from another; 0 if it is not known.

  /// The first size of the first input.
  Count batch() const {
    return shapes.empty() || shapes[0].second.empty() ? 1 : shapes[0].second[0];
  }
};

/// A chain of layers with their cost on each device: all that the planner needs.
struct CostTable {
  std::vector<CostDevice> devices;
  std::vector<CostLayer> layers;
  std::vector<Transition> transitions;  ///< At from * devices + to.
  Basis transition_basis = Basis::Given;
  Basis energy_basis = Basis::Given;
  /// How much its times vary from run to run, as a share of them. A smaller gain is no gain.
  double noise = 0;
  ModelRecord model;
  std::string platform;  ///< Its JSON, if it is known.
  std::vector<std::string> warnings;
  std::vector<NamedTensor> inputs = {};  ///< The model's.
  /// How many times its typical error one batch may have. A budget leaves room for that.
  double error_margin = 1;
  std::string metric = {};  ///< The name of the user's own, if the errors are not relative ones.
  std::optional<Contention> contention = std::nullopt;

  /// The device itself, or the one that it is a variant of.
  std::uint32_t unit(std::size_t device) const {
    return devices[device].variant_of.value_or(static_cast<std::uint32_t>(device));
  }
  /// If not, each layer reads what the one before it wrote.
  bool names_tensors() const;
  const Transition& transition(std::size_t from, std::size_t to) const {
    return transitions[from * devices.size() + to];
  }
  /// Throws if there is none of that name.
  std::size_t device_index(const std::string& name) const;
};

inline bool runs_any_layer(const CostTable& table, std::size_t device) {
  return std::ranges::any_of(
      table.layers, [&](const CostLayer& layer) { return layer.costs[device].has_value(); });
}

/// Reads a "ridgeline.costs/1" object, of which only devices, layers and transition are needed.
CostTable read_cost_table(const Json& object);
void fields(JsonFields& f, const CostTable& table);
std::string to_json(const CostTable& table);

}  // namespace ridgeline
