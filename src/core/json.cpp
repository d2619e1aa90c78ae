#include "ridgeline/core/json.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "ridgeline/core/file.hpp"
#include "ridgeline/core/format.hpp"

namespace ridgeline {

struct Json::Document {
  nlohmann::json root;
  std::string file;
};

namespace {

const nlohmann::json& value_at(const void* node) {
  return *static_cast<const nlohmann::json*>(node);
}

bool is_utf16(std::string_view text) {
  return text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
}

// Outside strings JSON is ASCII, and inside them any UTF-16 unit can be written as an escape.
std::string from_utf16(std::string_view text) {
  const std::size_t low = text[0] == '\xff' ? 0 : 1;
  std::string result;
  for (std::size_t at = 2; at + 1 < text.size(); at += 2) {
    const unsigned unit = static_cast<unsigned char>(text[at + low]) +
                          256U * static_cast<unsigned char>(text[at + 1 - low]);
    result +=
        unit < 0x80 ? std::string(1, static_cast<char>(unit)) : fmt::format("\\u{:04x}", unit);
  }
  return result;
}

// Python writes Infinity and NaN bare. They are never sizes, so they are kept as strings.
std::string quote_non_finite(std::string_view text) {
  if (!contains_any(text, "Infinity NaN")) return std::string(text);
  std::string result;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
      if (in_string || !text.substr(at).starts_with(word)) continue;
      result += fmt::format("\"{}\"", word);
      at += word.size();
    }
    if (at == text.size()) break;
    result += text[at];
    if (text[at] == '"') in_string = !in_string;
    if (in_string && text[at] == '\\' && at + 1 < text.size()) result += text[++at];
  }
  return result;
}

bool nests_deeper(const nlohmann::json& value, int levels) {
  if (!value.is_structured()) return false;
  return levels == 0 || std::any_of(value.begin(), value.end(), [&](const auto& child) {
           return nests_deeper(child, levels - 1);
         });
}

// Paths are needed only for messages, so they are searched for rather than carried.
bool find_path(const nlohmann::json& from, const void* target, std::string& path) {
  if (&from == target) return true;
  if (!from.is_structured()) return false;
  for (const auto& item : from.items()) {
    if (!find_path(item.value(), target, path)) continue;
    path.insert(0, from.is_array() ? "[" + item.key() + "]" : "." + item.key());
    return true;
  }
  return false;
}

}  // namespace

bool Json::resembles(std::string_view text) {
  if (is_utf16(text)) return true;
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  const auto first = text.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && contains("{[/", text.substr(first, 1));
}

Json Json::parse(std::string_view text, std::string file) {
  const std::string strict = quote_non_finite(is_utf16(text) ? from_utf16(text) : text);
  auto document = std::make_shared<Document>(Document{{}, std::move(file)});
  try {
    document->root = nlohmann::json::parse(strict, nullptr, true, /*ignore_comments=*/true);
  } catch (const nlohmann::json::exception& problem) {
    std::string_view detail = problem.what();
    detail = detail.substr(detail.find(']') + 2, 240);
    const auto* syntax = dynamic_cast<const nlohmann::json::parse_error*>(&problem);
    if (syntax != nullptr && syntax->byte > strict.size()) {
      throw Error(
          fmt::format("{}: the JSON is cut off after {} bytes", document->file, text.size()),
          "download or copy the file again");
    }
    throw Error(fmt::format("{}: not valid JSON: {}", document->file, detail),
                "correct the file at that position");
  }
  if (nests_deeper(document->root, 100)) {
    throw Error(document->file + ": the JSON nests more than 100 levels deep",
                "check that this is the right file");
  }
  Json json;
  json.node_ = &document->root;
  json.document_ = std::move(document);
  return json;
}

Json Json::load(const std::string& path) { return parse(MappedFile(path).bytes(), path); }

Json Json::at(const void* node) const {
  Json json;
  json.document_ = document_;
  json.node_ = node;
  return json;
}

Json::operator bool() const { return exists() && !value_at(node_).is_null(); }
bool Json::is_object() const { return exists() && value_at(node_).is_object(); }
bool Json::is_list() const { return exists() && value_at(node_).is_array(); }
bool Json::is_text() const { return exists() && value_at(node_).is_string(); }
bool Json::is_number() const { return exists() && value_at(node_).is_number(); }
bool Json::is_flag() const { return exists() && value_at(node_).is_boolean(); }

Json Json::operator[](std::string_view key) const {
  if (*this) {
    if (!is_object()) throw unexpected("an object");
    const auto& object = value_at(node_);
    if (const auto found = object.find(std::string(key)); found != object.end()) return at(&*found);
  }
  Json absent = at(nullptr);
  absent.absent_in_ = exists() ? node_ : absent_in_;
  absent.absent_key_ = fmt::format("{}.{}", absent_key_, key);
  return absent;
}

std::vector<Json> Json::items() const {
  std::vector<Json> result;
  if (!*this) return result;
  if (!is_list()) throw unexpected("a list");
  result.reserve(value_at(node_).size());
  for (const auto& item : value_at(node_)) result.push_back(at(&item));
  return result;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  std::vector<std::pair<std::string, Json>> result;
  if (!*this) return result;
  if (!is_object()) throw unexpected("an object");
  for (const auto& item : value_at(node_).items()) {
    result.emplace_back(item.key(), at(&item.value()));
  }
  return result;
}

std::int64_t Json::integer() const {
  if (!is_number() || std::floor(number()) != number()) throw unexpected("a whole number");
  if (std::abs(number()) >= 0x1p63) {
    throw error(fmt::format("is {}, which overflows", dump()), "correct the value");
  }
  return value_at(node_).get<std::int64_t>();
}

Count Json::count(Count least) const {
  if (!is_number() || integer() < least.value()) {
    throw unexpected(fmt::format("a whole number of at least {}", least));
  }
  return integer();
}

double Json::number() const {
  if (!is_number()) throw unexpected("a number");
  return value_at(node_).get<double>();
}

double Json::positive_number() const {
  if (!is_number() || number() <= 0) throw unexpected("a number above 0");
  return number();
}

double Json::between(double least, double most) const {
  if (!is_number() || !(number() >= least && number() <= most))
    throw unexpected(fmt::format("a number from {} to {}", least, most));
  return number();
}

std::vector<std::string> Json::texts() const {
  std::vector<std::string> result;
  for (const Json& item : items()) result.push_back(item.text());
  return result;
}

void Json::allow_only(std::string_view keys) const {
  const auto allowed = split(keys, ' ');
  for (const auto& [key, value] : members()) {
    if (std::ranges::count(allowed, key) > 0) continue;
    const std::vector<std::string> known(allowed.begin(), allowed.end());
    throw value.error("is not a known key",
                      fmt::format("{}the keys here are {}", did_you_mean(key, known), join(known)));
  }
}

void Json::require_schema(std::string_view schema) const {
  if (!is_object()) throw unexpected(fmt::format("a {} object", schema));
  const Json given = (*this)["schema"];
  if (!given.exists() || (given.is_text() && canonical_name(given.text()) == schema)) return;
  const bool newer =
      given.is_text() && given.text().starts_with(schema.substr(0, schema.find('/') + 1));
  throw given.error(fmt::format("is {}, not \"{}\"", given.dump().substr(0, 60), schema),
                    newer ? "a later version of Ridgeline wrote it; upgrade"
                          : "check that this is the right file");
}

bool Json::flag() const {
  if (!is_flag()) throw unexpected("true or false");
  return value_at(node_).get<bool>();
}

const std::string& Json::text() const {
  if (!is_text()) throw unexpected("a string");
  return value_at(node_).get_ref<const std::string&>();
}

std::string Json::text_or(std::string_view fallback) const {
  return *this ? text() : std::string(fallback);
}

std::string Json::dump() const { return exists() ? value_at(node_).dump() : "null"; }

std::string Json::path() const {
  std::string result = absent_key_;
  if (document_) find_path(document_->root, exists() ? node_ : absent_in_, result);
  return result.starts_with('.') ? result.substr(1) : result;
}

const std::string& Json::file() const {
  static const std::string none;
  return document_ ? document_->file : none;
}

Error Json::error(std::string_view problem, std::string remedy) const {
  const std::string field = path();
  return {fmt::format("{}: {} {}", file(), field.empty() ? "the top level" : field, problem),
          std::move(remedy)};
}

Error Json::unexpected(std::string_view expected) const {
  if (!exists()) return error("is missing", fmt::format("add it, as {}", expected));
  const std::string shown = dump();
  return error(
      fmt::format("is {}{}, not {}", shown.substr(0, 60), shown.size() > 60 ? "..." : "", expected),
      fmt::format("set it to {}", expected));
}

}  // namespace ridgeline
