#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline {

class JsonFields;

enum class OutputFormat : std::uint8_t { Table, Markdown, Csv, Json, Html };

OutputFormat parse_output_format(std::string_view name);

std::string_view name_of(OutputFormat format);

/// The format that a file's extension stands for; `otherwise` for any other.
OutputFormat output_format_of(std::string_view path, OutputFormat otherwise = OutputFormat::Table);

struct Column {
  std::string title;
  bool numeric = false;
  /// Whether the rows come in its order, which a page shows.
  enum class Order : std::uint8_t { None, Rising, Falling } order = Order::None;
};

/// A title, lines of text and a table, any of which may be empty. All of it is plain text.
struct Section {
  std::string title = {};
  std::vector<std::string> lines = {};
  std::vector<Column> columns = {};
  std::vector<std::vector<std::string>> rows = {};
  bool ends_with_total = false;
  bool verbatim = false;   ///< The lines are to be copied, so they are not wrapped.
  std::string svg = {};    ///< From chart.hpp. Only a page shows it.
  std::string graph = {};  ///< From graph_view.hpp. Likewise.
  /// For each row, the nodes of the page's graph that it leads to; or empty.
  std::vector<std::vector<std::uint32_t>> row_nodes = {};
};

using Document = std::vector<Section>;

bool has_titles(const Section& section);
/// The section with at most `most` rows, and one more that counts the rest.
Section first_rows(Section section, std::size_t most);
Document without_empty_sections(Document document);

/// Aligned text within 120 columns. The widest text column is shortened if need be, as far as its
/// cells stay distinct.
std::string to_text(const Document& document, bool colour = false);
std::string to_markdown(const Document& document);
/// One page that needs nothing else.
std::string to_html(const Document& document);
/// Fit for the text of HTML and SVG, and for their attributes.
std::string html_escaped(const std::string& text);
/// The table alone. Text that a spreadsheet would run as a formula gets a leading quote.
std::string to_csv(const Section& section);

/// One of the three formats that show a whole document.
std::string render(const Document& document, OutputFormat format, bool colour);

}  // namespace ridgeline
