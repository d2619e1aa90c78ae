#include <algorithm>

#include "ridgeline/core/format.hpp"
#include "ridgeline/report/document.hpp"

namespace ridgeline {
namespace {

constexpr const char* page_style =
#include "embedded/web/page.css.inc"
    ;
constexpr const char* page_script =
#include "embedded/web/page.js.inc"
    ;
constexpr const char* layout_library =
#include "embedded/web/dagre.js.inc"
    ;
constexpr const char* graph_script =
#include "embedded/web/graph.js.inc"
#include "embedded/web/graph_layout.js.inc"
    ;

// As in "3-9 12".
std::string as_ranges(std::vector<std::uint32_t> ids) {
  std::ranges::sort(ids);
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < ids.size(); first = ++last) {
    while (last + 1 < ids.size() && ids[last + 1] <= ids[last] + 1) ++last;
    ranges.push_back(ids[first] == ids[last] ? std::to_string(ids[first])
                                             : fmt::format("{}-{}", ids[first], ids[last]));
  }
  return join(ranges, " ");
}

std::string html_table(const Section& section) {
  std::string table = "<div class=\"wide\"><table>\n";
  if (has_titles(section)) {
    table += "<thead><tr>";
    for (const Column& column : section.columns) {
      table += fmt::format("<th{}{}>{}</th>", column.numeric ? " class=\"n\"" : "",
                           column.order == Column::Order::Rising    ? " aria-sort=\"ascending\""
                           : column.order == Column::Order::Falling ? " aria-sort=\"descending\""
                                                                    : "",
                           html_escaped(column.title));
    }
    table += "</tr>\n</thead>\n";
  }
  for (std::size_t r = 0; r < section.rows.size(); ++r) {
    if (section.ends_with_total && r + 1 == section.rows.size()) table += "<tfoot>";
    const bool leads = r < section.row_nodes.size() && !section.row_nodes[r].empty();
    table +=
        leads ? fmt::format(R"(<tr data-nodes="{}">)", as_ranges(section.row_nodes[r])) : "<tr>";
    for (std::size_t i = 0; i < section.columns.size(); ++i) {
      const std::string cell = i < section.rows[r].size() ? section.rows[r][i] : "";
      table += fmt::format("<td{}>{}</td>",
                           section.columns[i].numeric ? " class=\"n\""
                           : cell.size() > 24         ? " class=\"long\""
                                                      : "",
                           html_escaped(cell));
    }
    table += "</tr>\n";
  }
  return table + "</table></div>\n";
}

}  // namespace

std::string html_escaped(const std::string& text) {
  std::string escaped = printable(text);
  for (const auto& [plain, entity] :
       {std::pair("&", "&amp;"), {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}})
    escaped = replace_all(std::move(escaped), plain, entity);
  return escaped;
}

std::string to_html(const Document& document) {
  std::string page = fmt::format(
      "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
      "<title>{}</title>\n<style>{}</style>\n",
      html_escaped(document.empty() ? "" : document[0].title), page_style);
  for (const Section& section : document) {
    if (!section.title.empty()) {
      page += fmt::format("<h{0}>{1}</h{0}>\n", &section == document.data() ? 1 : 2,
                          html_escaped(section.title));
    }
    std::vector<std::string> escaped;
    for (const std::string& text : section.lines) escaped.push_back(html_escaped(text));
    if (!escaped.empty()) {
      page += section.verbatim ? "<pre>" + join(escaped, "\n") + "</pre>\n"
                               : "<p>" + join(escaped, "</p>\n<p>") + "</p>\n";
    }
    if (!section.svg.empty())
      page += "<figure><div class=\"wide\">" + section.svg +
              "</div><button>Save as SVG</button></figure>\n";
    // With no "<" in it, no name can end the element.
    if (!section.graph.empty())
      page += R"(<div class="graph"><script type="application/json">)" +
              replace_all(section.graph, "<", "\\u003c") + "</script></div>\n";
    if (!section.columns.empty()) page += html_table(section);
  }
  page += "<script>";
  if (std::ranges::any_of(document, [](const Section& section) { return !section.graph.empty(); }))
    page.append(layout_library).append(graph_script);
  return page + page_script + "enhance(document);</script>\n</html>\n";
}

}  // namespace ridgeline
