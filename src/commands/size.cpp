#include <algorithm>
#include <deque>

#include "ridgeline/commands/command_line.hpp"
#include "ridgeline/commands/lengths.hpp"
#include "ridgeline/commands/quantizations.hpp"
#include "ridgeline/commands/served_model.hpp"
#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"
#include "ridgeline/core/interrupt.hpp"
#include "ridgeline/report/sizing.hpp"
#include "ridgeline/serving/choices.hpp"
#include "ridgeline/serving/kubernetes.hpp"

namespace ridgeline {
namespace {

struct ServingRequest {
  ModelRequest model;
  SizeRequest size;
  std::vector<std::string> weight_dtypes;
  std::vector<std::string> kv_dtypes;
  std::vector<std::string> rivals;
  std::vector<std::string> more_models;
  std::string kubernetes_file;
  std::string container;
  Arguments arguments;
};

void fields(auto& f, ServingRequest& r) {
  model_field(f, r.model.source, true);
  f("more_models", r.more_models, "Other models to compare, as --versus takes them",
    {.flag = "MORE", .command_line_only = true});
  fields(f, r.size);
  // Here the two types may be lists.
  auto with_lists = [&](const char* name, auto&& field, const char* help, Rule rule = {}) {
    const bool weights = std::string_view(name) == "weight_dtype";
    if (!weights && std::string_view(name) != "kv_dtype") return f(name, field, help, rule);
    rule.commas = rule.may_be_empty = true;
    f(name, weights ? r.weight_dtypes : r.kv_dtypes, help, rule);
  };
  fields(with_lists, r.model.query);
  f("versus", r.rivals,
    "Another model to compare, in the weight type that follows = or else its own",
    {.value = "MODEL[=T]"});
  f("save_kubernetes", r.kubernetes_file, "Write the pick's Kubernetes manifests",
    {.value = "FILE"});
  f("container", r.container, "Their image (default: the engine's own, at its latest tag)",
    {.value = "IMAGE"});
}

std::pair<std::string, std::string> rival_and_type(const std::string& rival) {
  const std::size_t sign = path_exists(rival) ? std::string::npos : rival.rfind('=');
  return {rival.substr(0, sign), sign == std::string::npos ? "" : rival.substr(sign + 1)};
}

// With no lengths, and on what people have at home, the question is what runs there.
bool wants_plain_answer(const SizeRequest& request) {
  const TrafficRequest& traffic = request.traffic;
  if (traffic.prompt_tokens || traffic.output_tokens || !traffic.trace.empty()) return false;
  if (request.extras.pooling) return false;
  if (!request.engines.empty())
    return std::ranges::all_of(request.engines,
                               [](const auto& e) { return find_engine(e).has_slots; });
  return std::ranges::all_of(request.devices, [](const Device& device) {
    return device.link.is_pcie() || device.link.bandwidth_gb_per_s == 0;
  });
}

Sizing plain_answer(ServingRequest request) {
  if (request.kv_dtypes.size() > 1)
    throw UsageError("several types of cache are compared only for given lengths",
                     "give one --kv-dtype, or --prompt-tokens and --output-tokens");
  Query& query = request.model.query;
  if (!request.kv_dtypes.empty()) query.kv_dtype = request.kv_dtypes[0];
  Quantizations all;
  all.add(request.model, request.weight_dtypes);
  for (const std::string& rival : request.rivals) {
    const auto [name, weights] = rival_and_type(rival);
    all.add({{name}, {.kv_dtype = query.kv_dtype, .families = query.families}},
            weights.empty() ? request.weight_dtypes : std::vector{weights});
  }
  if (request.size.engines.empty()) request.size.engines = {"llama.cpp"};
  request.size.engines.resize(request.size.devices.size(), request.size.engines[0]);
  Sizing sizing = size_plainly(all.variants, request.size);
  sizing.notes.insert(sizing.notes.end(), all.notes.begin(), all.notes.end());
  return sizing;
}

// Every model in each of its types. The variants refer to `graphs`.
std::vector<ModelVariant> load_variants(ServingRequest request, std::deque<Graph>& graphs) {
  std::vector<ModelVariant> variants;
  if (request.weight_dtypes.empty()) request.weight_dtypes.emplace_back();
  if (request.kv_dtypes.empty()) request.kv_dtypes.emplace_back();
  const auto add = [&](ModelRequest model, const std::string& weights) {
    for (const std::string& cache : request.kv_dtypes) {
      const std::vector<std::string>& engines = request.size.engines;
      const bool has_one_engine =
          !engines.empty() && std::ranges::count(engines, engines[0]) == std::ssize(engines);
      model.query.weight_dtype = weight_dtype_under(has_one_engine ? engines[0] : "", weights);
      model.query.kv_dtype = cache;
      const Graph& loaded = graphs.emplace_back(load(model).graph);
      std::vector<std::string> name;
      if (request.weight_dtypes.size() + request.rivals.size() > 1 && !weights.empty())
        name.push_back(weights);
      if (request.kv_dtypes.size() > 1) name.push_back(cache + " cache");
      variants.push_back({&loaded, served_checkpoint(model, loaded), join(name)});
    }
  };
  for (const std::string& weights : request.weight_dtypes) add(request.model, weights);
  const Query& asked = request.model.query;
  const Query shared{.images = asked.images,
                     .image_height = asked.image_height,
                     .image_width = asked.image_width,
                     .families = asked.families};
  for (const std::string& rival : request.rivals) {
    const auto [name, weights] = rival_and_type(rival);
    add({{name}, shared}, weights);
  }
  return variants;
}

void save_manifests(const ServingRequest& request, Sizing& sizing) {
  const std::string& path = request.kubernetes_file;
  if (path.empty()) return;
  if (!sizing.feasible)
    return sizing.warnings.push_back("nothing is feasible, so " + path + " is not written");
  const Candidate& pick = sizing.candidates[0];
  write_file(path, kubernetes_manifests(pick.launch_plan, pick.model, request.container));
}

Outcome outcome_with_manifests(const ServingRequest& request, Sizing sizing) {
  save_manifests(request, sizing);
  Outcome outcome = outcome_of(sizing);
  if (!sizing.feasible) {
    outcome.status = Outcome::Status::Infeasible;
    outcome.reason = sizing.reason;
  }
  return outcome;
}

std::vector<std::string> commands_by_device(const ServingRequest& request) {
  const SizeRequest& wanted = request.size;
  Arguments arguments = request.arguments;
  std::vector<std::string> commands;
  for (const Value& device : Given{request.arguments.values.at("--device")}.items(true)) {
    const std::size_t place = commands.size();
    arguments.values["--device"] = device;
    if (arguments.has("--engine")) arguments.values["--engine"] = {wanted.engines.at(place)};
    if (arguments.has("--price-per-hour"))
      arguments.values["--price-per-hour"] = {wanted.prices_per_hour.at(place)};
    commands.push_back(command_line(
        "size", arguments,
        "--count --tp --pp --ep --attention-dp --batch-size --pools --max-ttft-ms --max-tpot-ms "
        "--requests-per-second --save-kubernetes --container"));
  }
  return commands;
}

Outcome run_size(ServingRequest request) {
  SizeRequest& wanted = request.size;
  request.rivals.insert(request.rivals.begin(), request.more_models.begin(),
                        request.more_models.end());
  if (request.kubernetes_file.empty() && !request.container.empty())
    throw UsageError("--container is given, but no manifests are saved", "add --save-kubernetes");
  std::vector<std::string> read = request.rivals;
  read.insert(read.end(),
              {request.model.source.name, wanted.traffic.trace, wanted.extras.draft_name});
  refuse_overwriting(request.kubernetes_file, read);
  request.model.query.batch_size = 0;  // Here it is the batch that is served.
  if (wants_plain_answer(wanted)) return outcome_with_manifests(request, plain_answer(request));
  if (wanted.engines.size() == 1) wanted.engines.resize(wanted.devices.size(), wanted.engines[0]);
  std::deque<Graph> graphs;
  const std::vector<ModelVariant> variants = load_variants(request, graphs);
  load_extras(wanted.extras, wanted.traffic, request.model, graphs[0]);
  const TrafficRequest& traffic = wanted.traffic;
  if (traffic.trace.empty() && (!traffic.prompt_tokens || !traffic.output_tokens))
    throw UsageError(
        fmt::format("size needs --{}-tokens", traffic.prompt_tokens ? "output" : "prompt"),
        "give the lengths of a request, or a --trace; with neither, --engine llama.cpp lists what "
        "runs");
  if (const std::string own = engine_for_files(graphs[0]); wanted.engines.empty() && !own.empty())
    wanted.engines.assign(wanted.devices.size(), own);
  std::optional<InterruptScope> interruptible;
  if (wanted.is_simulated()) interruptible.emplace();
  Sizing sizing = size(variants, wanted);
  if (variants.size() == 1) sizing.commands = commands_by_device(request);
  return outcome_with_manifests(request, std::move(sizing));
}

// The keys of a result name its request's devices, so there has to be one.
void describe_sizing(JsonFields& f) {
  fields(f, Sizing{.request = {.devices = {device_catalogue()[0]}}});
}

}  // namespace

Command size_command() {
  return with_request(
      {.name = "size",
       .help = "How to serve an LLM on these GPUs, and how fast it will be",
       .example = "size Qwen/Qwen3-32B --device h100 --prompt-tokens 4k --output-tokens 512 "
                  "--max-tpot-ms 30",
       .describe_result = describe_sizing},
      run_size, {"--cached-tokens", "--input-tokens", "--shape", "--dim"});
}

}  // namespace ridgeline
