// analyze and inspect.
#include <filesystem>

#include "ridgeline/commands/requests.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/onnx/reader.hpp"
#include "ridgeline/planner/placed_nodes.hpp"
#include "ridgeline/report/analysis.hpp"
#include "ridgeline/report/comparison.hpp"
#include "ridgeline/report/inspection.hpp"
#include "ridgeline/serving/coefficients.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t most_compared_steps = 1000;

struct AnalyzeRequest {
  std::vector<Source> models;
  Query query;
  std::vector<Device> devices;
  std::vector<Count> batches;
  std::vector<Count> contexts;
  std::optional<Coefficients> coefficients;
  AnalyzeOptions options;
};

void fields(auto& f, AnalyzeRequest& r) {
  using enum RowOrder;
  f("model", r.models,
    "A config.json, a checkpoint or its folder, a Hub id (org/name[:QUANT][@revision]), a name in "
    "Ollama, an ONNX file or a trace; the command compares several",
    {.flag = "MODEL", .required = true, .one_in_python = true, .python_type = "ModelLike"});
  fields(f, r.query);
  f("device", r.devices,
    "Add the roofline on this device (see 'ridgeline devices'); the command compares several",
    {.commas = true, .one_in_python = true});
  f("sweep_batch", r.batches, "Compare these batch sizes", {.command_line_only = true});
  f("sweep_context", r.contexts, "Compare these numbers of cached tokens",
    {.zero = true, .command_line_only = true});
  f("coefficients", r.coefficients, "What 'ridgeline fit' wrote, for the expected times");
  f.choice("sort", r.options.order,
           {{"execution", Execution}, {"time", Time}, {"flops", Flops}, {"bytes", Bytes}},
           "Put the rows with the most first; time is the expected one");
  f("nodes", r.query.source_nodes, "List the file's own nodes in place of lifted rows");
  f("tensors", r.options.tensors, "List the shape of every tensor in the file");
}

// The query at each batch size and context that is swept.
std::vector<Query> swept_queries(const AnalyzeRequest& request) {
  if (!request.batches.empty() && request.query.batch_size)
    throw UsageError("--sweep-batch and --batch-size are both given", "leave one out");
  if (!request.contexts.empty() && !request.query.cached_tokens.empty())
    throw UsageError("--sweep-context and --cached-tokens are both given", "leave one out");
  const std::size_t batches = std::max<std::size_t>(request.batches.size(), 1);
  const std::size_t contexts = std::max<std::size_t>(request.contexts.size(), 1);
  if (request.models.size() * batches * contexts > most_compared_steps)
    throw UsageError(fmt::format("more than {} steps would be compared", most_compared_steps),
                     "sweep fewer values");
  std::vector<Query> queries(batches * contexts, request.query);
  for (std::size_t i = 0; i < queries.size(); ++i) {
    if (!request.batches.empty()) queries[i].batch_size = request.batches[i / contexts];
    if (!request.contexts.empty()) queries[i].cached_tokens = {request.contexts[i % contexts]};
  }
  return queries;
}

// Exporters call every file model.onnx, so paths stand for names that would be the same.
std::string distinct_name(const std::string& name, const Source& source,
                          const std::vector<Source>& all) {
  const bool clashes = std::ranges::any_of(all, [&](const Source& other) {
    return other.name != source.name && std::filesystem::path(other.name).stem() == name;
  });
  return clashes ? source.name : name;
}

void add_analysis(Comparison& all, Analysis analysis, const Query& query, bool names_model) {
  all.asked.emplace_back(
      query.batch_size ? fmt::format("{}", query.batch_size) : "",
      query.cached_tokens.empty() ? "" : fmt::format("{}", query.cached_tokens[0]));
  for (const std::string& warning : analysis.model.warnings) {
    const std::string named = (names_model ? analysis.model.name + ": " : "") + warning;
    if (std::ranges::count(all.warnings, named) == 0) all.warnings.push_back(named);
  }
  all.analyses.push_back(std::move(analysis));
}

Outcome run_analyze(AnalyzeRequest request) {
  AnalyzeOptions& options = request.options;
  if (options.order == RowOrder::Time && request.devices.empty())
    throw UsageError("--sort time needs a device", "add --device, or sort by flops or bytes");
  if (request.coefficients) options.fits = request.coefficients->devices;
  std::vector<std::optional<Device>> devices(request.devices.begin(), request.devices.end());
  if (devices.empty()) devices.emplace_back();

  Comparison all;
  request.query.weights_suffice = request.models.size() == 1 && request.devices.empty() &&
                                  request.batches.empty() && request.contexts.empty();
  const std::vector<Query> queries = swept_queries(request);
  std::optional<MappedFile> piped;  // Standard input can be read only once.
  for (const Source& source : request.models) {
    const bool reads_again = source.name == "-" && request.models.size() * queries.size() > 1;
    if (reads_again && !piped) piped.emplace("-", false, onnx::stream_limit);
    for (const Query& query : queries) {
      Model model =
          reads_again ? parse_model(piped->bytes(), "stdin", query) : load({source, query});
      model.graph.info.name = distinct_name(model.graph.info.name, source, request.models);
      for (const auto& device : devices) {
        options.device = device;
        add_analysis(all, analyze(model, options), query, request.models.size() > 1);
      }
    }
  }
  if (all.analyses.size() > 1 || !request.batches.empty() || !request.contexts.empty())
    return outcome_of(std::move(all));
  Outcome outcome = outcome_of(std::move(all.analyses[0]));
  outcome.warnings = all.warnings;
  return outcome;
}

struct InspectRequest : ModelRequest {
  InspectOptions options;
  std::optional<Coefficients> coefficients;
  Source plan;
};

void fields(auto& f, InspectRequest& r) {
  model_field(f, r.source, true);
  fields(f, r.query);
  f("device", r.options.device, "Time the nodes on this device, and rank hints by the time saved");
  f("coefficients", r.coefficients, "What 'ridgeline fit' wrote, for those times");
  f("plan", r.plan, "What 'ridgeline plan' wrote; the page's graph shows where each node runs");
}

Outcome run_inspect(InspectRequest request) {
  if (request.coefficients && !request.options.device)
    throw UsageError("--coefficients needs a device", "add --device, or leave it out");
  if (request.coefficients) request.options.fits = request.coefficients->devices;
  Inspection inspection = inspect(load(request), request.options);
  if (request.plan) show_placement(inspection, read_plan(request.plan.document()));
  auto warnings = inspection.graph.info.warnings;
  Outcome outcome = outcome_of(std::move(inspection));
  outcome.warnings = std::move(warnings);
  return outcome;
}

}  // namespace

Model load(const ModelRequest& request) {
  const Source& source = request.source;
  if (!source) throw UsageError("MODEL is required", "name one model; see --help");
  return source.held ? parse_model(source.held->dump(), source.held->file(), request.query)
                     : load_model(source.name, request.query);
}

Command analyze_command() {
  return with_request(
      {.name = "analyze",
       .help = "FLOPs, bytes, storage and roofline, layer by layer",
       .example = "analyze config.json --cached-tokens 8k --batch-size 16 --device h100-sxm",
       .describe_result = [](JsonFields& f) { fields(f, Analysis{}); }},
      run_analyze);
}

Command inspect_command() {
  return with_request({.name = "inspect",
                       .help = "What a model is: workload, phase, patterns, structure and hints",
                       .example = "inspect model.onnx --shape image:1,3,224,224",
                       .describe_result = [](JsonFields& f) { fields(f, Inspection{}); }},
                      run_inspect);
}

}  // namespace ridgeline
