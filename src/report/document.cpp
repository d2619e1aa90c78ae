#include "ridgeline/report/document.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <unordered_map>

#include "ridgeline/core/format.hpp"

namespace ridgeline {
namespace {

constexpr std::size_t screen_width = 120;
constexpr std::size_t gap = 2;
constexpr std::array format_names{"table", "markdown", "csv", "json", "html"};

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80; }

std::size_t width_of(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, starts_character));
}

// Keeps both ends, since names in a graph differ at either.
std::string shortened(const std::string& text, std::size_t width) {
  if (width_of(text) <= width) return text;
  std::vector<std::size_t> starts;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (starts_character(text[i])) starts.push_back(i);
  }
  const std::size_t head = (width - 3) / 2;
  return text.substr(0, starts[head]) + "..." +
         text.substr(starts[starts.size() - (width - 3 - head)]);
}

std::vector<std::string> titles_of(const Section& section) {
  std::vector<std::string> titles;
  for (const Column& column : section.columns) titles.push_back(column.title);
  return titles;
}

bool hides_a_difference(const Section& section, std::size_t column, std::size_t width) {
  std::unordered_map<std::string, const std::string*> seen;
  return std::ranges::any_of(section.rows, [&](const auto& row) {
    if (column >= row.size() || width_of(row[column]) <= width) return false;
    const std::string& cell = row[column];
    return *seen.emplace(shortened(printable(cell), width), &cell).first->second != cell;
  });
}

std::vector<std::size_t> column_widths(const Section& section) {
  std::vector<std::size_t> widths;
  for (const Column& column : section.columns) widths.push_back(width_of(column.title));
  for (const auto& row : section.rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], width_of(printable(row[i])));
  }
  auto total = std::accumulate(widths.begin(), widths.end(), gap * (widths.size() - 1));
  for (; total > screen_width; --total) {
    std::size_t* widest = nullptr;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      if (!section.columns[i].numeric && (widest == nullptr || widths[i] > *widest))
        widest = &widths[i];
    }
    if (widest == nullptr || *widest <= 12) break;
    --*widest;
  }
  // A line may be too long, but names that differ must not come to look alike.
  for (std::size_t i = 0; i < widths.size(); ++i) {
    while (widths[i] < screen_width && hides_a_difference(section, i, widths[i])) widths[i] += 4;
  }
  return widths;
}

std::string wrapped(const std::string& line) {
  std::string result;
  std::size_t used = 0;
  bool first = true;
  for (const auto word : split(line, ' ')) {
    const bool breaks = used + 1 + width_of(word) > screen_width;
    if (!std::exchange(first, false)) {
      result += breaks ? "\n    " : " ";
      used = breaks ? 4 : used + 1;
    }
    result += word;
    used += width_of(word);
  }
  return result + "\n";
}

std::string bold(const std::string& text, bool colour) {
  return colour ? "\x1b[1m" + text + "\x1b[0m" : text;
}

std::string text_table(const Section& section, bool colour) {
  const auto widths = column_widths(section);
  const auto line = [&](const std::vector<std::string>& cells) {
    std::string text;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string cell = shortened(printable(cells[i]), widths[i]);
      const std::string padding(widths[i] - width_of(cell), ' ');
      text += section.columns[i].numeric ? padding + cell : cell + padding;
      text.append(gap, ' ');
    }
    return text.substr(0, text.find_last_not_of(' ') + 1);
  };
  const std::string rule =
      std::string(std::accumulate(widths.begin(), widths.end(), gap * (widths.size() - 1)), '-') +
      "\n";
  std::string text =
      has_titles(section) ? bold(line(titles_of(section)), colour) + "\n" + rule : "";
  for (const auto& row : section.rows) {
    const bool total = section.ends_with_total && &row == &section.rows.back();
    text += (total && has_titles(section) ? rule : "") + bold(line(row), colour && total) + "\n";
  }
  return text;
}

std::string markdown_escaped(const std::string& text) {
  const std::string safe = printable(text);
  std::string result;
  for (std::size_t i = 0; i < safe.size(); ++i) {
    const auto letter = [&](std::size_t at) {
      return at < safe.size() && std::isalnum(static_cast<unsigned char>(safe[at])) != 0;
    };
    const bool inside_word = safe[i] == '_' && i > 0 && letter(i - 1) && letter(i + 1);
    if (contains("\\`*_[]<>|&#~", safe.substr(i, 1)) && !inside_word) result += '\\';
    result += safe[i];
  }
  return result;
}

std::string csv_line(const std::vector<std::string>& cells, const Section& section) {
  std::vector<std::string> fields;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    std::string field = printable(cells[i]);
    if (field.find_first_of("=+-@") == 0 && !(section.columns[i].numeric && parse_number(field)))
      field.insert(0, "'");
    // Where semicolons separate, a spreadsheet starts a cell after each.
    for (const char* sign : {"=", "+", "-", "@"})
      field = replace_all(std::move(field), fmt::format(";{}", sign), fmt::format(";'{}", sign));
    if (field.find_first_of(",\"") != std::string::npos)
      field = "\"" + replace_all(field, "\"", "\"\"") + "\"";
    fields.push_back(std::move(field));
  }
  return join(fields, ",") + "\n";
}

}  // namespace

std::string_view name_of(OutputFormat format) {
  return format_names[static_cast<std::size_t>(format)];
}

OutputFormat parse_output_format(std::string_view name) {
  const std::vector<std::string> names(format_names.begin(), format_names.end());
  const std::string wanted = canonical_name(name);
  const auto found = std::ranges::find(names, wanted == "md" ? "markdown" : wanted);
  if (found != names.end()) return static_cast<OutputFormat>(found - names.begin());
  throw Error(fmt::format("'{}' is not a format", name),
              fmt::format("{}choose from {}", did_you_mean(name, names), join(names)));
}

OutputFormat output_format_of(std::string_view path, OutputFormat otherwise) {
  for (const std::string extension : {"md", "markdown", "csv", "json", "html"}) {
    if (canonical_name(path).ends_with("." + extension)) return parse_output_format(extension);
  }
  return otherwise;
}

bool has_titles(const Section& section) {
  return std::ranges::any_of(section.columns,
                             [](const Column& column) { return !column.title.empty(); });
}

Section first_rows(Section section, std::size_t most) {
  if (section.rows.size() <= most) return section;
  const std::size_t rest = section.rows.size() - most;
  section.rows.resize(most);
  section.rows.emplace_back(section.columns.size())[0] = fmt::format("({} more)", rest);
  return section;
}

Document without_empty_sections(Document document) {
  std::erase_if(document, [](const Section& section) {
    return section.lines.empty() && section.rows.empty() && section.svg.empty() &&
           section.graph.empty();
  });
  return document;
}

std::string to_text(const Document& document, bool colour) {
  std::string text;
  for (const Section& section : document) {
    if (!text.empty()) text += "\n";
    if (!section.title.empty())
      text += bold(shortened(printable(section.title), screen_width), colour) + "\n";
    for (const std::string& line : section.lines)
      text += section.verbatim ? printable(line) + "\n" : wrapped(printable(line));
    if (!section.columns.empty()) text += text_table(section, colour);
  }
  return text;
}

std::string to_markdown(const Document& document) {
  std::vector<std::string> paragraphs;
  const auto line = [](std::vector<std::string> cells) {
    for (std::string& cell : cells) cell = markdown_escaped(cell);
    return "| " + join(cells, " | ") + " |\n";
  };
  for (const Section& section : document) {
    if (!section.title.empty()) {
      paragraphs.push_back((paragraphs.empty() ? "# " : "## ") + markdown_escaped(section.title) +
                           "\n");
    }
    std::string code;
    for (const std::string& text : section.lines) {
      if (section.verbatim) {
        code += "    " + printable(text) + "\n";
      } else {
        paragraphs.push_back(markdown_escaped(text) + "\n");
      }
    }
    if (!code.empty()) paragraphs.push_back(code);
    if (section.columns.empty()) continue;
    std::string table = line(titles_of(section)) + "|";
    for (const Column& column : section.columns) table += column.numeric ? "--:|" : "---|";
    table += "\n";
    for (const auto& row : section.rows) table += line(row);
    paragraphs.push_back(std::move(table));
  }
  return join(paragraphs, "\n");
}

std::string to_csv(const Section& section) {
  std::string text = csv_line(titles_of(section), section);
  for (const auto& row : section.rows) text += csv_line(row, section);
  return text;
}

std::string render(const Document& document, OutputFormat format, bool colour) {
  if (format == OutputFormat::Markdown) return to_markdown(document);
  return format == OutputFormat::Html ? to_html(document) : to_text(document, colour);
}

}  // namespace ridgeline
