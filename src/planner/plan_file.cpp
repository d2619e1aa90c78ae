#include "ridgeline/core/format.hpp"
#include "ridgeline/core/limits.hpp"
#include "ridgeline/planner/plan.hpp"
#include "ridgeline/planner/serial.hpp"

namespace ridgeline {
namespace {

constexpr std::string_view plan_schema = "ridgeline.plan/1";

// Each record lists its keys once. `JsonFields` writes them, and `PlanReader` reads them.

constexpr auto fragment_fields = [](auto& f, auto& r) {
  f.named("Fragment", "Consecutive layers on one device.");
  f("fragment_id", r.id);
  f("device", r.device);
  f("node", r.node, "The machine that its device is in.");
  f("precision", r.precision, "The narrowest type that it runs in, if that is known.");
  f("first_layer", r.first_layer, "An index into the plan's `layers`, from 0.");
  f("layers", r.layers, "How many it has.");
  f("time_ms", r.time_ms, "Predicted, without the hand-over and the model's inputs and outputs.");
  f("energy_mj", r.energy_mj, "Likewise.");
  f("handover_bytes", r.handover_bytes, "Of the transition that leads to it.");
  f("handover_ms", r.handover_ms, "Of that transition; 0 for the first fragment.");
  f("handover_mj", r.handover_mj, "Likewise.");
  f("input_bytes", r.input_bytes, "Of the model's own inputs, where they cross a link to it.");
  f("input_ms", r.input_ms, "Of moving `input_bytes`.");
  f("input_mj", r.input_mj, "Likewise.");
  f("output_bytes", r.output_bytes, "Of the model's own outputs, where they cross a link from it.");
  f("output_ms", r.output_ms, "Of moving `output_bytes`.");
  f("output_mj", r.output_mj, "Likewise.");
  f("nodes", r.nodes, "The names of the model's nodes in it.");
  f.when(!r.node_precisions.empty(), [&] {
    f("node_precisions", r.node_precisions, "One for each node, where they differ by choice.");
  });
  f("inputs", r.inputs, "The tensors that it reads from other fragments or the model's inputs.");
  f("outputs", r.outputs,
    "The tensors that it writes for other fragments or as the model's outputs.");
};

constexpr auto transfer_fields = [](auto& f, auto& r) {
  f.named("Transfer",
          "An end is 'host' for an input or an output of the model that crosses a link.");
  f("tensor", r.tensor);
  f("bytes", r.bytes);
  f("from_fragment", r.from_fragment);
  f("to_fragment", r.to_fragment);
};

constexpr auto planned_layer_fields = [](auto& f, auto& r) {
  f.named("PlannedLayer", "Where one layer runs, and its predicted cost without hand-overs.");
  f("name", r.name);
  f("device", r.device);
  f("precision", r.precision, "The type that it runs in, if that is known.");
  f("time_ms", r.time_ms);
  f("energy_mj", r.energy_mj);
};

constexpr auto lowering_fields = [](auto& f, auto& r) {
  f.named("Lowering", "Layers that run in fewer bits than the model has them in.");
  f("device", r.device);
  f("from_precision", r.from);
  f("to_precision", r.to);
  f("layers", r.layers, "How many.");
};

constexpr auto baseline_fields = [](auto& f, auto& r) {
  f.named("Baseline", "The whole model on one device, or the reason why that is impossible.");
  f("device", r.device);
  f.null_if(!r.reason.empty(), "time_ms", r.time_ms, "Predicted; None if there is a `reason`.");
  f.null_if(!r.reason.empty(), "energy_mj", r.energy_mj, "Likewise.");
  f.or_null("reason", r.reason);
};

constexpr auto refusal_fields = [](auto& f, auto& r) {
  f.named("Refusal", "The layers that a device cannot run for one reason.");
  f("device", r.device);
  f.or_null("reason", r.reason);
  f("layers", r.layers, "How many.");
  f("example", r.example, "The name of the first.");
};

constexpr auto frontier_fields = [](auto& f, auto& r) {
  f.named("FrontierPoint", "A plan that no other beats in both time and energy.");
  f("time_ms", r.time_ms);
  f("energy_mj", r.energy_mj);
  f("transitions", r.transitions, "Its changes of device.");
};

constexpr auto limits_fields = [](auto& f, auto& r) {
  f.named("Limits", "What the plan was asked to keep; a limit that was not set is None.");
  f("objective", r.objective, "What is made least: time or energy.");
  f("energy_target_mj", r.energy_mj, "The most for one run of the model.");
  f("max_latency_ms", r.latency_ms);
  f("max_transitions", r.transitions, "The most changes of device.");
  f.when(r.error.has_value(), [&] {
    f("max_error", r.error, "The accuracy budget: the most that the outputs may move.");
  });
};

void stored_plan_fields(auto& f, auto& r) {
  f("feasible", r.feasible);
  f.or_null("reason", r.reason, "Why no plan keeps the limits; None if one does.");
  f("least_energy_mj", r.least_energy_mj,
    "With no plan, the least energy target that would do, if any would.");
  f("least_time_ms", r.least_time_ms,
    "With no plan, the least limit on latency that would do, if any would.");
  f("fewest_transitions", r.fewest_transitions,
    "With no plan, the least limit on transitions that would do, if any would.");
  f("plan_id", r.id,
    "A hash of the model, its input shapes, and each layer's device and precision.");
  f("time_ms", r.time_ms,
    "Predicted for one run, with hand-overs and the moving of inputs and outputs.");
  f("energy_mj", r.energy_mj, "Predicted for one run, of the whole board.");
  f("transitions", r.transitions, "The changes of device.");
  f("optimal", r.optimal, "Whether it is proven the best for these costs and limits.");
  f("bound", r.bound, "No plan has a lower objective.");
  f("solver", r.solver);
  f("timed_out", r.timed_out,
    "Whether the solver ran out of time, so that this is its best so far.");
  f("within_noise", r.within_noise,
    "A plan with more transitions is better, by no more than noise.");
  f("uncosted_nodes", r.uncosted_nodes, "With any, `time_ms` and `energy_mj` are lower bounds.");
  f("inputs_on", r.inputs_on, "The host, device or node where the model's inputs start.");
  f("outputs_on", r.outputs_on, "The host, device or node where its outputs end.");
  f.object("limits", r.limits, limits_fields);
  f.when(r.limits.error.has_value(), [&] {
    f("predicted_error", r.predicted_error, "Of the outputs, with a margin for other data.");
    f("least_error", r.least_error,
      "With no plan, the least `max_error` that would do, if any would.");
    f.or_null("metric", r.metric,
              "The name of the user's own measure of error; None for the relative error.");
  });
  f("time_basis", r.time_basis,
    "Where the table's times come from: given, estimated, measured or apportioned, or several.");
  f("energy_basis", r.energy_basis, "Likewise, for its energies.");
  f("transition_basis", r.transition_basis, "Likewise, for its hand-overs.");
  f.list("fragments", r.fragments, fragment_fields);
  f.list("transfers", r.transfers, transfer_fields,
         "The tensors that pass between fragments, or over a link to or from the host.");
  f.list("lowered", r.lowered, lowering_fields);
  f.list("baselines", r.baselines, baseline_fields);
  f.list("unsupported", r.unsupported, refusal_fields);
  f.list("layers", r.layers, planned_layer_fields);
  f.list("frontier", r.frontier, frontier_fields,
         "The trade-off of time and energy, if it was asked for.");
  f("frontier_complete", r.frontier_complete,
    "False if it had too many points, and is thinned and approximate.");
  f("warnings", r.warnings);
}

// A key that is absent or null leaves its field as it is.
struct PlanReader {
  Json json;

  static void named(const char* /*name*/, const char* /*doc*/ = "") {}
  void operator()(const char* key, auto& field, const char* /*doc*/ = "") const {
    if (json[key]) read(json[key], field);
  }
  static void when(bool /*present*/, const auto& add) { add(); }
  void or_null(const char* key, auto& field, const char* /*doc*/ = "") const {
    (*this)(key, field);
  }
  void null_if(bool /*is_null*/, const char* key, auto& field, const char* /*doc*/ = "") const {
    (*this)(key, field);
  }
  void object(const char* key, auto& field, const auto& add) const {
    const PlanReader inner{json[key]};
    add(inner, field);
  }
  void list(const char* key, auto& items, const auto& add, const char* /*doc*/ = "") const {
    for (const Json& item : json[key].items()) {
      const PlanReader inner{item};
      add(inner, items.emplace_back());
    }
  }

  static void read(const Json& value, std::string& field) { field = value.text(); }
  static void read(const Json& value, std::vector<std::string>& field) { field = value.texts(); }
  static void read(const Json& value, DType& field) { field = *read_precision(value); }
  static void read(const Json& value, Count& field) { field = value.count(0); }
  static void read(const Json& value, bool& field) { field = value.flag(); }
  static void read(const Json& value, double& field) { field = value.between(0, 1e300); }
  static void read(const Json& value, Objective& field) {
    field = canonical_name(value.text()) == "energy" ? Objective::Energy : Objective::Time;
  }
  static void read(const Json& value, std::vector<DType>& field) {
    for (const Json& item : value.items()) {
      if (!item) throw item.unexpected("a type such as fp16 or int8");
      read(item, field.emplace_back());
    }
  }
  template <typename T>
  static void read(const Json& value, std::optional<T>& field) {
    read(value, field.emplace());
  }
};

}  // namespace

std::string_view name_of(Objective objective) {
  return objective == Objective::Time ? "time" : "energy";
}

void fields(JsonFields& f, const ExecutionPlan& plan) {
  std::vector<std::string_view> assignment;
  for (const PlannedLayer& layer : plan.layers) assignment.emplace_back(layer.device);
  f.named("ExecutionPlan", "A feasible placement. `save()` writes the file that `build` reads.");
  f("schema", plan_schema);
  stored_plan_fields(f, plan);
  f("assignment", assignment, "The device of each layer.");
  f.map(
      "placement", plan.fragments, &Fragment::id,
      [](JsonFields& place, const Fragment& fragment) {
        place.named("Place", "Where one fragment runs.");
        place("device", fragment.device);
        place("node", fragment.node, "The machine that the device is in.");
      },
      "By `fragment_id`.");
  f.object("feature_flags", plan, [](JsonFields& flags, const ExecutionPlan& of) {
    flags.named("FeatureFlags",
                "Ways to run the fragments, each set only if it is predicted to gain.");
    flags("overlap_io", of.overlap_io,
          "Fragments on different devices run side by side, each once its inputs are there.");
    flags("micro_batching", of.micro_batching,
          "The batch is split into parts, which are pipelined through the fragments.");
  });
  origin_fields(f, plan.model, plan.platform);
  f.when(!plan.costs.empty(), [&] {
    f.typed("costs", plan.costs.empty() ? JsonOutput() : JsonOutput::parse(plan.costs),
            "dict[str, Any]", "With an accuracy budget, what `build` needs to plan again.");
  });
}

std::string to_json(const ExecutionPlan& plan) {
  JsonOutput json = json_of_fields(plan);
  // Python gives None for a plan that is not feasible, so its class has these as plain numbers.
  for (const char* key : {"plan_id", "time_ms", "energy_mj", "transitions"}) {
    if (!plan.feasible) json[key] = nullptr;
  }
  return json_text(json);
}

ExecutionPlan read_plan(const Json& object) {
  if (!object["schema"])
    throw object.error("is not a plan: it has no schema",
                       "give a file that `ridgeline plan -o` wrote");
  object.require_schema(plan_schema);
  ExecutionPlan plan{.model = read_model_record(object["model"]),
                     .platform = object["platform"] ? object["platform"].dump() : ""};
  for (const char* key : {"fragments", "layers"})
    limits::placed_layers.check(object[key].items().size(), object.file());
  const PlanReader reader{object};
  stored_plan_fields(reader, plan);
  if (object["costs"]) plan.costs = object["costs"].dump();
  plan.overlap_io = object["feature_flags"]["overlap_io"].flag_or(false);
  plan.micro_batching = object["feature_flags"]["micro_batching"].flag_or(false);
  if (plan.feasible && plan.fragments.empty())
    throw object["fragments"].unexpected("a list of fragments");
  for (Fragment& fragment : plan.fragments) {
    const Json place = object["placement"][fragment.id];
    if (&plan.fragment(fragment.id) != &fragment)
      throw place.error("is the place of two fragments", "give each an id of its own");
    if (place["device"].text() != fragment.device)
      throw place["device"].error("is not the fragment's own device",
                                  "use --pin to move layers, and plan again");
    if (!fragment.node_precisions.empty() &&
        fragment.node_precisions.size() != fragment.nodes.size())
      throw object["fragments"].error("has node_precisions that do not match its nodes",
                                      "make the plan again");
    fragment.node = place["node"].text_or("local");
  }
  return plan;
}

}  // namespace ridgeline
