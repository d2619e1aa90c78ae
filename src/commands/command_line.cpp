#include "ridgeline/commands/command_line.hpp"

#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/serving/launch.hpp"

namespace ridgeline {
namespace {

// One word for each time that its flag is given.
std::vector<std::string> words_of(const Value& value, char separator) {
  return std::visit(
      [&]<typename T>(const T& held) {
        std::vector<std::string> words;
        if constexpr (std::is_same_v<T, Value::List>) {
          for (const Value& item : held)
            std::ranges::move(words_of(item, separator), std::back_inserter(words));
        } else if constexpr (std::is_same_v<T, Value::Entries>) {
          for (const auto& [name, item] : held)
            words.push_back(name + separator + join(words_of(item, separator), ","));
        } else if constexpr (std::is_same_v<T, Json>) {
          words.emplace_back("FILE");
        } else {
          words.push_back(fmt::format("{}", held));
        }
        return words;
      },
      value.held);
}

}  // namespace

std::string command_line(std::string_view command, const Arguments& arguments,
                         std::string_view without) {
  std::vector<std::string_view> left_out = split(without, ' ');
  left_out.insert(left_out.end(), {"--format", "--output", "--verbose", "--log-level"});
  std::string positionals;
  std::string options;
  for (const auto& [flag, value] : arguments.values) {
    if (std::ranges::count(left_out, flag) > 0) continue;
    if (const bool* is_set = std::get_if<bool>(&value.held)) {
      if (*is_set) options += " " + flag;
      continue;
    }
    std::vector<std::string> words = words_of(value, flag == "--dim" ? '=' : ':');
    if (flag == "--image-size") words = {join(words, "x")};
    for (const std::string& word : words) {
      if (flag.starts_with('-')) {
        options +=
            fmt::format(" {}{}{}", flag, word.starts_with('-') ? '=' : ' ', shell_quoted(word));
      } else {
        positionals += " " + shell_quoted(word.size() > 1 && word[0] == '-' ? "./" + word : word);
      }
    }
  }
  return fmt::format("ridgeline {}{}{}", command, positionals, options);
}

}  // namespace ridgeline
