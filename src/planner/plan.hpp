#pragma once

#include "ridgeline/planner/solver.hpp"

namespace ridgeline {

/// Consecutive layers on one device.
struct Fragment {
  std::string id;
  std::string device;
  std::string node;
  std::optional<DType> precision;  ///< The narrowest that it runs in.
  Count first_layer;
  Count layers;
  std::vector<std::string> nodes;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  double time_ms = 0;
  double energy_mj = 0;
  /// The transition that leads to it, priced on all that is alive there.
  Count handover_bytes;
  double handover_ms = 0;
  double handover_mj = 0;
  /// The model's inputs that cross a link to reach it, and the outputs that cross one to leave.
  Count input_bytes = 0;
  double input_ms = 0;
  double input_mj = 0;
  Count output_bytes = 0;
  double output_ms = 0;
  double output_mj = 0;
  /// One for each of `nodes`, if its layers run in several precisions by choice; else empty.
  std::vector<DType> node_precisions = {};

  double total_ms() const { return handover_ms + input_ms + time_ms + output_ms; }
};

/// An end is "host" for an input or an output of the model that crosses a link.
struct Transfer {
  std::string tensor;
  Count bytes;
  std::string from_fragment;
  std::string to_fragment;
};

struct PlannedLayer {
  std::string name;
  std::string device;
  std::optional<DType> precision;
  double time_ms = 0;
  double energy_mj = 0;
};

/// Layers that run in fewer bits than the model has them in.
struct Lowering {
  std::string device;
  DType from;
  DType to;
  Count layers;
};

/// The whole model on one device.
struct Baseline {
  std::string device;
  double time_ms = 0;
  double energy_mj = 0;
  std::string reason;  ///< Why that is impossible; empty if it is not.
};

/// The layers that a device cannot run for one reason.
struct Refusal {
  std::string device;
  std::string reason;
  Count layers;
  std::string example;
};

struct FrontierPoint {
  double time_ms;
  double energy_mj;
  Count transitions;
};

struct ExecutionPlan {
  bool feasible = false;
  std::string reason;  ///< If it is not feasible, with whichever of these four would do.
  std::optional<double> least_energy_mj;
  std::optional<double> least_time_ms;
  std::optional<Count> fewest_transitions;
  std::optional<double> least_error;

  std::string solver = "exact";
  bool optimal = false;
  bool timed_out = false;
  std::optional<double> bound;  ///< No plan has a lower objective.
  Limits limits;
  bool within_noise = false;  ///< A plan with more transitions is better, by no more than noise.
  Count uncosted_nodes = 0;   ///< With any, the time and the energy are lower bounds.
  std::string inputs_on = "host";
  std::string outputs_on = "host";

  std::string id;
  double time_ms = 0;
  double energy_mj = 0;
  Count transitions;
  std::vector<PlannedLayer> layers;
  std::vector<Fragment> fragments;
  std::vector<Transfer> transfers;
  std::vector<Lowering> lowered;
  bool overlap_io = false;
  bool micro_batching = false;

  /// Where the figures come from, as in "measured" or "estimated, measured".
  std::string time_basis;
  std::string energy_basis;
  std::string transition_basis;
  std::vector<Baseline> baselines;
  std::vector<Refusal> unsupported;
  std::vector<FrontierPoint> frontier;
  bool frontier_complete = true;

  ModelRecord model;
  std::string platform;  ///< Its JSON, if it is known.
  std::vector<std::string> warnings;

  /// These three go with an accuracy budget. `costs` is the JSON of the table as it was solved,
  /// from which a build plans again.
  std::optional<double> predicted_error;
  std::string metric;
  std::string costs;
  /// The line that made it, less the limits on time and energy. It is not stored.
  std::string command = "ridgeline plan ...";

  /// Throws if there is none with that id.
  const Fragment& fragment(const std::string& wanted) const;
};

struct PlanRequest {
  Limits limits = {};
  /// An energy target as a share of the energy with every layer on the GPU, or the first device.
  std::optional<double> energy_ratio = std::nullopt;
  std::vector<std::string> pins = {};  ///< As for `pin` and `exclude`.
  std::vector<std::string> exclusions = {};
  std::optional<DType> min_precision = std::nullopt;
  bool frontier = false;
  Solver solver = {};  ///< The exact one, if none is given.
  std::string solver_name = "exact";
  /// The device or node where the model's inputs start and its outputs end; empty for the host.
  std::string inputs_on = {};
  std::string outputs_on = {};
};

/// That no plan fits is a result with a reason. A plan never breaks a limit.
ExecutionPlan make_plan(CostTable table, const PlanRequest& request = {});

/// The "ridgeline.plan/1" file.
void fields(JsonFields& f, const ExecutionPlan& plan);
std::string to_json(const ExecutionPlan& plan);
ExecutionPlan read_plan(const Json& object);

}  // namespace ridgeline
