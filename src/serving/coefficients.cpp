#include "ridgeline/serving/coefficients.hpp"

#include <cmath>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_output.hpp"

namespace ridgeline {
namespace {

constexpr auto engine_fields = std::to_array<std::pair<const char*, double EngineCoefficients::*>>(
    {{"prefill_scale", &EngineCoefficients::prefill_scale},
     {"decode_scale", &EngineCoefficients::decode_scale},
     {"layer_us", &EngineCoefficients::layer_us},
     {"sequence_us", &EngineCoefficients::sequence_us},
     {"request_ms", &EngineCoefficients::request_ms},
     {"queue", &EngineCoefficients::queue},
     {"layer_floor_us", &EngineCoefficients::layer_floor_us}});

void read_serving_parts(Coefficients& coefficients, const Json& engines, const Json& errors) {
  for (const auto& [name, object] : engines.members()) {
    for (const auto& [key, field] : engine_fields)
      coefficients.engines[name].*field = object[key].between(0, 1e6);
  }
  if (!coefficients.engines.contains("others"))
    throw engines["others"].unexpected("the coefficients for any other engine");
  for (const auto& [test, quantities] : errors.members()) {
    for (const auto& [name, e] : quantities.members()) {
      coefficients.errors[test][name] = {e["rows"].count(0), e["median"].between(0, 1e9),
                                         e["p90"].between(0, 1e9), e["low"].between(1e-9, 1e9),
                                         e["high"].between(1e-9, 1e9)};
    }
  }
}

double rounded(double value) { return std::round(value * 1000) / 1000; }

JsonOutput device_fit_json(const DeviceFit& fit) {
  JsonOutput json{{"device", fit.device},
                  {"peak_tflops", fit.peak_tflops},
                  {"compute_units", fit.compute_units}};
  for (std::size_t kind = 0; kind < fit.kernels.size(); ++kind) {
    for (std::size_t variant = 0; variant < 3; ++variant) {
      if (const auto& c = fit.kernels[kind][variant]) {
        json[std::string(name_of(static_cast<KernelKind>(kind)))][variant] = {
            rounded(c->launch_us), rounded(c->compute), rounded(c->bandwidth), rounded(c->shape),
            rounded(c->overlap)};
      }
    }
  }
  return json;
}

}  // namespace

const Coefficients& shipped_coefficients() {
  static const Coefficients shipped = [] {
    constexpr std::string_view engines =
#include "embedded/coefficients/engines.inc"
        ;
    constexpr std::string_view errors =
#include "embedded/coefficients/errors.inc"
        ;
    Coefficients coefficients{.devices = shipped_device_fits(),
                              .credits = {
#include "embedded/coefficients/credits.inc"
                              }};
    read_serving_parts(coefficients, Json::parse(engines, "engines"),
                       Json::parse(errors, "errors"));
    return coefficients;
  }();
  return shipped;
}

Coefficients read_coefficients(const Json& object) {
  object.require_schema("ridgeline.coefficients/1");
  Coefficients coefficients{.credits = object["credits"].texts()};
  for (const Json& item : object["devices"].items())
    coefficients.devices.push_back(read_device_fit(item));
  read_serving_parts(coefficients, object["engines"], object["errors"]);
  return coefficients;
}

std::string to_json(const Coefficients& coefficients) {
  // One line for each entry, which keeps a refit easy to compare.
  const auto line = [](const JsonOutput& json) {
    return json.dump(-1, ' ', false, JsonOutput::error_handler_t::replace);
  };
  std::vector<std::string> credits;
  std::vector<std::string> devices;
  std::vector<std::string> engines;
  std::vector<std::string> errors;
  for (const std::string& credit : coefficients.credits) credits.push_back(line(credit));
  for (const DeviceFit& fit : coefficients.devices) devices.push_back(line(device_fit_json(fit)));
  for (const auto& [name, engine] : coefficients.engines) {
    JsonOutput json;
    for (const auto& [key, field] : engine_fields) json[key] = rounded(engine.*field);
    engines.push_back(line(name) + ": " + line(json));
  }
  for (const auto& [test, quantities] : coefficients.errors) {
    std::vector<std::string> lines;
    for (const auto& [name, e] : quantities) {
      lines.push_back(line(name) + ": " +
                      line({{"rows", e.rows},
                            {"median", rounded(e.median)},
                            {"p90", rounded(e.p90)},
                            {"low", std::max(rounded(e.low), 0.001)},
                            {"high", std::max(rounded(e.high), 0.001)}}));
    }
    errors.push_back(line(test) + ": {\n      " + join(lines, ",\n      ") + "}");
  }
  const char* next = ",\n    ";
  return fmt::format(
      "{{\n  \"schema\": \"ridgeline.coefficients/1\",\n  \"credits\": [\n    {}],\n  \"devices\": "
      "[\n    {}],\n"
      "  \"engines\": {{\n    {}}},\n  \"errors\": {{\n    {}}}\n}}\n",
      join(credits, next), join(devices, next), join(engines, next), join(errors, next));
}

const std::vector<std::string>& engine_names() {
  static const std::vector<std::string> names{"vllm",   "vllm-v0",   "vllm-rocm", "sglang",
                                              "trtllm", "trtllm-v0", "gpt-fast",  "eager"};
  return names;
}

const EngineCoefficients& engine_coefficients(const Coefficients& coefficients,
                                              const std::string& engine) {
  const auto& known = coefficients.engines;
  return known.at(known.contains(engine)                         ? engine
                  : engine == "sglang" && known.contains("vllm") ? "vllm"
                                                                 : "others");
}

}  // namespace ridgeline
