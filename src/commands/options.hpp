// A request lists its options once, in a function `fields(auto& f, Request& r)` beside it:
//
//     f("max_ttft_ms", r.max_ttft_ms, "A limit on the mean time to the first token");
//
// The name gives the flag and the Python keyword, and the field's type gives the syntax, the checks
// and the Python type. A `Rule` may follow, for what the type does not say. For source files only.
#pragma once

#include <algorithm>
#include <tuple>

#include "ridgeline/commands/command.hpp"
#include "ridgeline/core/dtype.hpp"
#include "ridgeline/core/option_rule.hpp"

namespace ridgeline {

struct Coefficients;
struct Device;

/// One option's value, with what is needed to check it.
struct Given {
  const Value& value;
  std::string name;  ///< As the caller spelled it.
  Rule rule;

  Given part(const Value& other) const { return {other, name, rule}; }
  /// "<name> is <value>".
  Error wrong(std::string remedy) const;
  /// The items of a list, or the value alone. With `at_commas`, texts that name no file are split.
  Value::List items(bool at_commas) const;
  /// From a dict, or from texts such as "NAME:VALUE".
  Value::Entries entries() const;
  /// The place of the text among `choices`.
  std::size_t choice(const std::vector<std::string>& choices) const;
};

template <typename T>
using Named = std::vector<std::pair<std::string, T>>;
using HeightAndWidth = std::tuple<Count&, Count&>;

// Each type of field has a `read`, and a `declare` that says how it is given.

void read(const Given& given, bool& field);
void read(const Given& given, Count& field);
void read(const Given& given, double& field);
void read(const Given& given, std::string& field);
void read(const Given& given, DType& field);
void read(const Given& given, Source& field);
void read(const Given& given, Device& field);
void read(const Given& given, Coefficients& field);
void read(const Given& given, HeightAndWidth field);

void declare(Option& option, const bool* type);
void declare(Option& option, const Count* type);
void declare(Option& option, const double* type);
void declare(Option& option, const std::string* type);
void declare(Option& option, const DType* type);
void declare(Option& option, const Source* type);
void declare(Option& option, const Device* type);
void declare(Option& option, const Coefficients* type);
void declare(Option& option, const HeightAndWidth* type);

template <typename T>
inline constexpr bool is_number = std::is_same_v<T, Count> || std::is_same_v<T, double>;

template <typename T>
void read(const Given& given, std::optional<T>& field) {
  read(given, field.emplace());
}

template <typename T>
void read(const Given& given, std::vector<T>& field) {
  for (const Value& item : given.items(is_number<T> || given.rule.commas))
    read(given.part(item), field.emplace_back());
}

template <typename T>
void read(const Given& given, Named<T>& field) {
  for (const auto& [name, value] : given.entries()) {
    Rule rule = given.rule;
    rule.may_be_empty = true;  // As the shape of a scalar is.
    read({value, given.name + " " + name, rule}, field.emplace_back(name, T{}).second);
  }
}

template <typename T>
void declare(Option& option, const std::optional<T>* /*type*/) {
  declare(option, static_cast<const T*>(nullptr));
}

template <typename T>
void declare(Option& option, const std::vector<T>* /*type*/) {
  declare(option, static_cast<const T*>(nullptr));
  option.takes = is_number<T> ? Option::Takes::Numbers : Option::Takes::Several;
  option.python_type += " | Iterable[" + option.python_type + "]";
  if (is_number<T> && option.value_name.size() == 1) option.value_name += "...";
}

template <typename T>
void declare(Option& option, const Named<T>* /*type*/) {
  declare(option, static_cast<const T*>(nullptr));
  option.takes = Option::Takes::Several;
  option.python_type = "Mapping[str, " + option.python_type + "]";
}

template <typename T>
std::vector<std::string> names_of(Choices<T> choices) {
  std::vector<std::string> names;
  for (const auto& choice : choices) names.emplace_back(choice.first);
  return names;
}

/// "--max-ttft-ms" for "max_ttft_ms", unless the rule gives another.
std::string flag_of(std::string_view name, const Rule& rule);

/// Visits a request's fields, and gives their options. Of two with one flag, the first counts.
class OptionLister {
 public:
  template <typename T>
  void operator()(const char* name, const T& field, const char* help, const Rule& rule = {}) {
    Option option{flag_of(name, rule), rule.value, help};
    declare(option, &field);
    add(std::move(option), name, rule);
  }

  template <typename T>
  void choice(const char* name, const T& /*field*/, Choices<T> choices, const char* help) {
    Option option{flag_of(name, {}), "", help};
    declare_choices(option, names_of<T>(choices));
    add(std::move(option), name, {});
  }

  std::vector<Option> options;

 private:
  static void declare_choices(Option& option, const std::vector<std::string>& choices);
  void add(Option option, const char* name, const Rule& rule);
};

/// Visits a request's fields, and sets those that are given.
class OptionReader {
 public:
  explicit OptionReader(const Arguments& arguments) : arguments_(arguments) {}

  template <typename T>
  void operator()(const char* name, T&& field, const char* /*help*/, const Rule& rule = {}) const {
    if (const auto given = find(name, rule)) read(*given, std::forward<T>(field));
  }

  template <typename T>
  void choice(const char* name, T& field, Choices<T> choices, const char* /*help*/) const {
    if (const auto given = find(name, {}))
      field = choices.begin()[given->choice(names_of<T>(choices))].second;
  }

 private:
  std::optional<Given> find(const char* name, const Rule& rule) const;

  const Arguments& arguments_;
};

template <typename Request>
std::vector<Option> options_of() {
  OptionLister lister;
  Request request{};
  fields(lister, request);
  return std::move(lister.options);
}

/// A request that has a member `arguments` gets them as they were given.
template <typename Request>
Request request_of(const Arguments& arguments) {
  const OptionReader reader(arguments);
  Request request{};
  fields(reader, request);
  if constexpr (requires { request.arguments; }) request.arguments = arguments;
  return request;
}

/// Completes `command` from the function that runs it. `without` names flags of shared fields that
/// do not apply to it.
template <typename Request>
Command with_request(Command command, Outcome (*run)(Request),
                     std::vector<std::string> without = {}) {
  command.options = [without = std::move(without)] {
    std::vector<Option> options = options_of<std::decay_t<Request>>();
    std::erase_if(options,
                  [&](const Option& o) { return std::ranges::count(without, o.name) > 0; });
    return options;
  };
  command.run = [run](const Arguments& arguments) {
    return run(request_of<std::decay_t<Request>>(arguments));
  };
  return command;
}

}  // namespace ridgeline
