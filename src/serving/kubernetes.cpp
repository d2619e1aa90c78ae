#include "ridgeline/serving/kubernetes.hpp"

#include <algorithm>
#include <cctype>

#include "ridgeline/core/format.hpp"
#include "ridgeline/core/json_output.hpp"
#include "ridgeline/serving/launch.hpp"

namespace ridgeline {
namespace {

constexpr int serving_port = 8000;
constexpr const char* pod_index = "apps.kubernetes.io/pod-index";

// A JSON string is a YAML one, but for the few characters that only YAML has to escape.
std::string yaml_scalar(const JsonOutput& value) {
  std::string text = value.dump(-1, ' ', false, JsonOutput::error_handler_t::replace);
  for (int code = 0x80; code < 0xa0; ++code)
    text = replace_all(text, std::string{'\xc2', static_cast<char>(code)},
                       fmt::format("\\x{:x}", code));
  for (const auto& [raw, escaped] : {std::pair("\x7f", "\\x7f"),
                                     {"\u2028", "\\u2028"},
                                     {"\u2029", "\\u2029"},
                                     {"\xef\xbf\xbe", "\\ufffe"},
                                     {"\xef\xbf\xbf", "\\uffff"}})
    text = replace_all(text, raw, escaped);
  return text;
}

// `lead` begins the first line, and is as wide as `indent`.
void append_yaml(std::string& text, const JsonOutput& value, std::string lead,
                 const std::string& indent) {
  for (const auto& item : value.items()) {
    const JsonOutput& inner = item.value();
    const std::string start =
        std::exchange(lead, indent) + (value.is_array() ? "-" : item.key() + ":");
    if (!inner.is_structured()) {
      text += start + " " + yaml_scalar(inner) + "\n";
    } else if (value.is_array()) {
      append_yaml(text, inner, start + " ", indent + "  ");
    } else {
      text += start + "\n";
      append_yaml(text, inner, indent + "  ", indent + "  ");
    }
  }
}

// A label of DNS, with room for what is added to it.
std::string object_name(const std::string& model) {
  std::string name;
  for (const unsigned char c : model.substr(model.rfind('/') + 1)) {
    const bool plain = c < 128 && std::isalnum(c) != 0;
    if (name.size() < 30 && (plain || (!name.empty() && name.back() != '-')))
      name += plain ? static_cast<char>(std::tolower(c)) : '-';
  }
  if (name.ends_with('-')) name.pop_back();
  return name.empty() ? "model" : std::isalpha(name[0]) != 0 ? name : "model-" + name;
}

JsonOutput list_of(JsonOutput item) { return JsonOutput::array({std::move(item)}); }

// Kubernetes expands $(NAME) in a command, and turns $$ into $.
JsonOutput container_of(const std::string& image, const std::string& script) {
  return {{"name", "server"},
          {"image", image},
          {"command", JsonOutput::array({"/bin/sh", "-c", replace_all(script, "$", "$$")})},
          {"ports", list_of({{"containerPort", serving_port}})},
          {"readinessProbe",
           {{"httpGet", {{"path", "/health"}, {"port", serving_port}}}, {"timeoutSeconds", 10}}}};
}

// A user's words are in `command` alone, where nothing is replaced.
std::string script_of(const WorkerLaunch& pool, const std::string& head) {
  const auto placed = [&](const std::string& part) {
    return replace_all(replace_all(part, "HEAD_IP", head), "RANK", "\"$NODE_RANK\"");
  };
  std::string script;
  if (!pool.environment.empty())
    script = "export " + replace_all(pool.environment, "OWN_IP", "\"$POD_IP\"") + "; ";
  if (pool.nodes > 1)
    script += fmt::format(R"(if [ "$NODE_RANK" = 0 ]; then set -- {}; else set -- {}; fi; )",
                          placed(pool.first_node), placed(pool.other_nodes));
  return fmt::format("{}exec {} {}{}", script, join(pool.command, " "), pool.listen,
                     pool.nodes > 1 ? R"( "$@")" : "");
}

JsonOutput worker_pod(const WorkerLaunch& pool, const std::string& image, const std::string& head) {
  const auto variable = [](const char* name, const std::string& path) {
    return JsonOutput{{"name", name}, {"valueFrom", {{"fieldRef", {{"fieldPath", path}}}}}};
  };
  JsonOutput container = container_of(image, script_of(pool, head));
  container["env"] =
      JsonOutput::array({variable("POD_IP", "status.podIP"),
                         variable("NODE_RANK", fmt::format("metadata.labels['{}']", pod_index))});
  container["resources"]["limits"][pool.vendor + ".com/gpu"] = pool.node_gpus;
  container["volumeMounts"] = list_of({{"name", "shm"}, {"mountPath", "/dev/shm"}});
  // A Service's variables, such as VLLM_PORT, would be read as the engine's settings.
  return {{"enableServiceLinks", false},
          {"containers", list_of(std::move(container))},
          {"volumes", list_of({{"name", "shm"}, {"emptyDir", {{"medium", "Memory"}}}})}};
}

class Manifests {
 public:
  Manifests(const LaunchPlan& plan, const std::string& model) : app_(object_name(model)) {
    for (const std::string& note : plan.notes) text_ += "# " + printable(note) + "\n";
    if (plan.pools.size() == 1 && plan.pools[0].workers > 1 &&
        plan.router.value_or(Router::RoundRobin) != Router::RoundRobin)
      text_ +=
          "# A Service does not route by load or by prefix, as was sized. Put such a router in its "
          "place.\n";
    text_ += "# Add a node selector, a volume for the weights, a Hub token, and RDMA devices.\n";
    text_ +=
        "# The model's name has to be a Hub id, or its path in the pod. A model that brings its "
        "own "
        "code\n# needs --trust-remote-code, and the image has to hold any router that is named.\n";
  }

  // Workers of one node are the pods of one set. A worker of several has a set to itself.
  std::vector<std::string> add_pool(const WorkerLaunch& pool, const std::string& image) {
    const std::string role = role_of(pool);
    const std::string service = app_ + "-" + role;
    add_service(service, labels(role), {{"clusterIP", "None"}, {"publishNotReadyAddresses", true}});
    const bool spans = pool.nodes > 1;
    std::vector<std::string> addresses;
    for (Count i = 0; i < pool.workers; i += 1) {
      const std::string name = spans ? fmt::format("{}-{}", service, i) : service;
      const std::string head = fmt::format("{}-{}.{}", name, spans ? 0 : i, service);
      addresses.push_back(fmt::format("{}:{}", head, serving_port));
      if (i > 0 && !spans) continue;
      JsonOutput own = labels(role);
      own["app.kubernetes.io/instance"] = name;
      JsonOutput spec = pods(own, spans ? pool.nodes : pool.workers, worker_pod(pool, image, head));
      spec["serviceName"] = service;
      spec["podManagementPolicy"] = "Parallel";
      // The nodes of a worker have to start together, and only the first is ever ready.
      if (spans) spec["updateStrategy"]["type"] = "OnDelete";
      add("apps/v1", "StatefulSet", name, std::move(spec));
    }
    return addresses;
  }

  void add_router(const std::string& image, const std::string& script) {
    add("apps/v1", "Deployment", app_ + "-router",
        pods(
            labels("router"), 1,
            {{"enableServiceLinks", false}, {"containers", list_of(container_of(image, script))}}));
    add_service(app_, labels("router"), JsonOutput::object());
  }

  void add_front(const WorkerLaunch& pool) {
    JsonOutput selector = labels(role_of(pool));
    if (pool.nodes > 1) selector[pod_index] = "0";
    add_service(app_, std::move(selector), JsonOutput::object());
  }

  const std::string& text() const { return text_; }

 private:
  static std::string role_of(const WorkerLaunch& pool) {
    return pool.role == Role::Both ? "worker" : pool.role == Role::Prefill ? "prefill" : "decode";
  }
  static JsonOutput pods(const JsonOutput& own, Count replicas, JsonOutput pod) {
    return {{"replicas", replicas},
            {"selector", {{"matchLabels", own}}},
            {"template", {{"metadata", {{"labels", own}}}, {"spec", std::move(pod)}}}};
  }
  JsonOutput labels(const std::string& role) const {
    return {{"app.kubernetes.io/name", app_}, {"app.kubernetes.io/component", role}};
  }
  void add_service(const std::string& name, JsonOutput selector, JsonOutput spec) {
    spec["selector"] = std::move(selector);
    spec["ports"] = list_of({{"name", "http"}, {"port", serving_port}});
    add("v1", "Service", name, std::move(spec));
  }
  void add(const char* version, const char* kind, const std::string& name, JsonOutput spec) {
    text_ += "---\n";
    append_yaml(text_,
                {{"apiVersion", version},
                 {"kind", kind},
                 {"metadata", {{"name", name}}},
                 {"spec", std::move(spec)}},
                "", "");
  }

  std::string app_;
  std::string text_;
};

}  // namespace

std::string kubernetes_manifests(const LaunchPlan& plan, const std::string& model,
                                 const std::string& container) {
  if (plan.pools.empty())
    throw Error("the pick has no command that starts a server, so it has no manifests",
                "use an engine such as vllm");
  Manifests manifests(plan, model);
  std::vector<std::vector<std::string>> addresses;
  std::string image;
  for (const WorkerLaunch& pool : plan.pools) {
    if (pool.nodes > 1 && pool.other_nodes.empty())
      throw Error(plan.engine->title + " spans nodes through a launcher, which takes an operator",
                  "use the launch lines, or --engine vllm or sglang");
    if (pool.vendor != "nvidia" && pool.vendor != "amd")
      throw Error("manifests are written for NVIDIA's and AMD's GPUs", "use the launch lines");
    image = container.empty() ? pool.container : container;
    if (image.empty())
      throw Error("no container image is known for " + plan.engine->title + " on this GPU",
                  "add --container");
    addresses.push_back(manifests.add_pool(pool, image));
  }
  if (addresses.size() == 1) {
    manifests.add_front(plan.pools[0]);
  } else {
    manifests.add_router(image, join(router_command(plan, addresses[0], addresses[1]), " "));
  }
  return manifests.text();
}

}  // namespace ridgeline
