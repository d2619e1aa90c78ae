#include "ridgeline/core/text.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <numeric>
#include <set>

#include "ridgeline/core/format.hpp"

namespace ridgeline {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

// A name that begins with the other ("h100" and "h100-sxm") is closer than its edits suggest.
double name_distance(std::string_view first, std::string_view second) {
  const std::string a = canonical_name(first.substr(0, 200));
  const std::string b = canonical_name(second);
  const auto edits = static_cast<double>(edit_distance(a, b));
  return !a.empty() && (a.starts_with(b) || b.starts_with(a)) ? edits / (edits + 1) : edits;
}

// The length of the printable character that starts `text`, or 0.
std::size_t character_length(std::string_view text) {
  const auto byte = [&](std::size_t i) {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U;
  };
  const unsigned lead = byte(0);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4 || (lead == 0xc2 && byte(1) < 0xa0)) return 0;
  const std::size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  unsigned point = lead & (0x7fU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0U) != 0x80) return 0;
    point = point << 6U | (byte(i) & 0x3fU);
  }
  const auto within = [&](unsigned first, unsigned last) {
    return point >= first && point <= last;
  };
  const bool invalid = (length == 3 && point < 0x800) || within(0xd800, 0xdfff) ||
                       within(0xfffe, 0xffff) || (length == 4 && !within(0x10000, 0x10ffff));
  // Unicode's line separators and bidirectional controls would rearrange a terminal's line.
  return invalid || within(0x2028, 0x202e) || within(0x2066, 0x2069) ? 0 : length;
}

}  // namespace

std::string canonical_name(std::string_view name) {
  std::string result(name);
  for (char& c : result) {
    if (c == '_') c = '-';
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::string hyphenated(std::string_view name) {
  return replace_all(canonical_name(name), " ", "-");
}

std::string nearest(std::string_view name, std::span<const std::string> candidates) {
  const auto best = std::ranges::min_element(
      candidates, {}, [&](const std::string& candidate) { return name_distance(name, candidate); });
  return best == candidates.end() ? "" : *best;
}

std::string did_you_mean(std::string_view name, std::span<const std::string> candidates) {
  const std::string best = nearest(name, candidates);
  const double allowed = std::max(2.0, static_cast<double>(name.size()) / 3);
  if (best.empty() || name_distance(name, best) > allowed) return "";
  return fmt::format("did you mean '{}'? ", best);
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool contains_any(std::string_view text, std::string_view parts) {
  return std::ranges::any_of(split(parts, ' '), [&](auto part) { return contains(text, part); });
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (auto at = text.find(separator); at != std::string_view::npos; at = text.find(separator)) {
    parts.push_back(text.substr(0, at));
    text.remove_prefix(at + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  const auto first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(space) - first + 1);
}

void remove_repeats(std::vector<std::string>& texts) {
  std::set<std::string> seen;
  std::erase_if(texts, [&](const std::string& text) { return !seen.insert(text).second; });
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  std::string result;
  std::size_t done = 0;
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, done)) {
    result.append(text, done, at - done).append(to);
    done = at + from.size();
  }
  if (done == 0) return text;
  result.append(text, done);
  return result;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length == 0) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    result += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::optional<double> parse_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
#ifdef __EMSCRIPTEN__  // Its from_chars reads no reals, and it has no locale but C.
  const std::string whole(text);
  char* end = nullptr;
  errno = 0;
  const double value = std::strtod(whole.c_str(), &end);
  const bool is_plain = !whole.empty() && whole.find_first_of("xX ") == std::string::npos;
  return is_plain && errno == 0 && end == whole.c_str() + whole.size() ? std::optional(value)
                                                                       : std::nullopt;
#else
  double value = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  return problem == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                    : std::nullopt;
#endif
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace ridgeline
