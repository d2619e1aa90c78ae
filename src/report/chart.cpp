#include "ridgeline/report/chart.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ridgeline/core/format.hpp"
#include "ridgeline/report/document.hpp"

namespace ridgeline {
namespace {

constexpr double chart_width = 760;
constexpr double letter_width = 6.8;  // At most, on average, at the charts' font size.
// Okabe and Ito's colours, which colour-blind readers tell apart, and two more.
constexpr std::array chart_colours{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9",
                                   "#d55e00", "#8c6bb1", "#b5a800", "#888"};

std::string clipped(const std::string& text, std::size_t most) {
  if (text.size() <= most) return text;
  std::size_t start = text.size() - most + 3;
  while (start < text.size() && (text[start] & 0xc0) == 0x80) ++start;
  return "..." + text.substr(start);
}

class Canvas {
 public:
  void add(const std::string& element) { body_ += element + "\n"; }

  void text(double x, double y, const std::string& words, const char* anchor = "start") {
    add(fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                    html_escaped(words)));
  }

  void rule(double x1, double y1, double x2, double y2, bool dashed = false) {
    add(fmt::format(R"(<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" stroke="currentColor" {}/>)", x1, y1,
                    x2, y2, dashed ? R"(stroke-dasharray="5 4")" : R"(opacity=".15")"));
  }

  void leader(double x1, double y1, double x2, double y2) {
    add(fmt::format(
        R"(<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" stroke="currentColor" opacity=".55"/>)", x1, y1,
        x2, y2));
  }

  const char* colour(const std::string& series) {
    auto known = std::ranges::find(series_, series);
    if (known == series_.end()) known = series_.insert(known, series);
    return chart_colours[static_cast<std::size_t>(known - series_.begin()) % chart_colours.size()];
  }

  /// Puts the legend under what was drawn.
  std::string finish(double y) {
    double x = chart_width;
    for (const std::string& series : std::vector(series_)) {
      if (series.empty()) continue;
      const std::string name = clipped(series, 40);
      const double width = 34 + letter_width * static_cast<double>(name.size());
      if (x + width > chart_width) {
        x = 10;
        y += 20;
      }
      add(fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="11" height="11" rx="2" fill="{}"/>)", x,
                      y - 10, colour(series)));
      text(x + 16, y, name);
      x += width;
    }
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {:.0f}" role="img" )"
        R"(font-family="system-ui,sans-serif" font-size="12" fill="currentColor">{}</svg>)",
        chart_width, y + 10, body_);
  }

 private:
  std::string body_;
  std::vector<std::string> series_;
};

// From values to pixels, between round ends.
class ChartAxis {
 public:
  ChartAxis(const std::vector<double>& values, bool logarithmic, double from, double to)
      : logarithmic_(logarithmic), from_(from), to_(to) {
    const double least = scaled(std::ranges::min(values));
    const double most = scaled(std::ranges::max(values));
    const double span = std::max({most - least, std::abs(most) / 10, 1e-12});
    if (!logarithmic) step_ = std::pow(10, std::floor(std::log10(span / 5)));
    for (const double factor : {2.0, 2.5, 2.0}) step_ *= span / step_ > 9 ? factor : 1;
    low_ = step_ * std::floor((least - span / 50) / step_);
    if (!logarithmic) low_ = std::max(low_, 0.0);
    steps_ = static_cast<int>(std::floor((most + span / 50 - low_) / step_)) + 1;
  }

  double operator()(double value) const {
    return from_ + (to_ - from_) * (scaled(value) - low_) / (steps_ * step_);
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; i <= steps_; ++i)
      values.push_back(logarithmic_ ? std::pow(10, low_ + i * step_) : low_ + i * step_);
    return values;
  }

 private:
  double scaled(double value) const { return logarithmic_ ? std::log10(value) : value; }

  bool logarithmic_;
  double from_;
  double to_;
  double step_ = 1;
  double low_ = 0;
  int steps_ = 1;
};

struct LabelBox {
  double left;
  double top;
  double right;
  double bottom;

  bool meets(const LabelBox& other) const {
    return left < other.right && other.left < right && top < other.bottom && other.top < bottom;
  }
};

// A line is covered with small boxes.
void cover_line(std::vector<LabelBox>& taken, double x1, double y1, double x2, double y2) {
  const int steps = 1 + static_cast<int>(std::hypot(x2 - x1, y2 - y1) / 4);
  for (int i = 0; i <= steps; ++i) {
    const double x = x1 + (x2 - x1) * i / steps;
    const double y = y1 + (y2 - y1) * i / steps;
    taken.push_back({x - 1, y - 1, x + 1, y + 1});
  }
}

std::vector<LabelBox> covered_places(const Scatter& chart, const ChartAxis& x, const ChartAxis& y,
                                     const LabelBox& frame) {
  std::vector<LabelBox> taken;
  for (const Scatter::Point& p : chart.points)
    taken.push_back({x(p.x) - p.radius, y(p.y) - p.radius, x(p.x) + p.radius, y(p.y) + p.radius});
  for (const Scatter::Point& p : chart.points) {
    if (p.x_range) cover_line(taken, x(p.x_range->first), y(p.y), x(p.x_range->second), y(p.y));
  }
  for (const Scatter::Line& line : chart.lines) {
    for (std::size_t i = 1; i < line.points.size(); ++i)
      cover_line(taken, x(line.points[i - 1].first), y(line.points[i - 1].second),
                 x(line.points[i].first), y(line.points[i].second));
  }
  if (chart.x_limit > 0)
    cover_line(taken, x(chart.x_limit), frame.top, x(chart.x_limit), frame.bottom);
  if (chart.y_limit > 0)
    cover_line(taken, frame.left, y(chart.y_limit), frame.right, y(chart.y_limit));
  return taken;
}

// Each label takes the nearest place beside its point that is clear of all else.
void place_labels(Canvas& canvas, const Scatter& chart, const ChartAxis& x, const ChartAxis& y,
                  const LabelBox& frame) {
  constexpr std::array drops{0, 15, -15, 30, -30, 45, -45, 60, -60, 75, 90, 105, 120, 135};
  std::vector<LabelBox> taken = covered_places(chart, x, y, frame);
  for (const Scatter::Point& p : chart.points) {
    const std::string label = clipped(p.label, 40);
    const double width = letter_width * static_cast<double>(label.size());
    for (std::size_t place = 0; place < 2 * drops.size() && !label.empty(); ++place) {
      const double left = x(p.x) + (place % 2 == 0 ? p.radius + 4 : -p.radius - 4 - width);
      const double top = y(p.y) - 7 + drops[place / 2];
      const LabelBox box{left, top, left + width, top + 14};
      if (box.left < frame.left || box.right > frame.right || box.top < frame.top ||
          box.bottom > frame.bottom ||
          std::ranges::any_of(taken, [&](const LabelBox& other) { return box.meets(other); }))
        continue;
      taken.push_back(box);
      if (place >= 2)
        canvas.leader(x(p.x), y(p.y), place % 2 == 0 ? box.left - 2 : box.right + 2, top + 7);
      canvas.text(place % 2 == 0 ? box.left : box.right, top + 11, label,
                  place % 2 == 0 ? "start" : "end");
      break;
    }
  }
}

}  // namespace

std::string to_svg(const Scatter& chart) {
  if (chart.points.empty()) return "";
  std::vector<double> xs;
  std::vector<double> ys;
  const auto include = [&](double x, double y) {
    xs.push_back(x);
    ys.push_back(y);
  };
  for (const Scatter::Point& point : chart.points) {
    include(point.x, point.y);
    if (point.x_range) include(point.x_range->first, point.y);
    if (point.x_range) include(point.x_range->second, point.y);
  }
  for (const Scatter::Line& line : chart.lines) {
    for (const auto& [x, y] : line.points) include(x, y);
  }
  include(chart.x_limit > 0 ? chart.x_limit : xs[0], chart.y_limit > 0 ? chart.y_limit : ys[0]);
  if (chart.y_from_zero) include(xs[0], 0);
  constexpr LabelBox frame{64, 26, chart_width - 24, 380};
  const ChartAxis x(xs, chart.logarithmic, frame.left, frame.right);
  const ChartAxis y(ys, chart.logarithmic || chart.logarithmic_y, frame.bottom, frame.top);
  Canvas canvas;
  for (const Scatter::Point& p : chart.points) canvas.colour(p.series);
  for (const double tick : x.ticks()) {
    canvas.rule(x(tick), frame.top, x(tick), frame.bottom);
    canvas.text(x(tick), frame.bottom + 17, fmt::format("{:g}", tick), "middle");
  }
  for (const double tick : y.ticks()) {
    canvas.rule(frame.left, y(tick), frame.right, y(tick));
    canvas.text(frame.left - 6, y(tick) + 4, fmt::format("{:g}", tick), "end");
  }
  canvas.text(10, 13, chart.y_title);
  canvas.text((frame.left + frame.right) / 2, frame.bottom + 36, chart.x_title, "middle");
  if (chart.x_limit > 0)
    canvas.rule(x(chart.x_limit), frame.top, x(chart.x_limit), frame.bottom, true);
  if (chart.y_limit > 0)
    canvas.rule(frame.left, y(chart.y_limit), frame.right, y(chart.y_limit), true);
  for (const Scatter::Line& line : chart.lines) {
    std::string points;
    for (const auto& [a, b] : line.points) points += fmt::format("{:.1f},{:.1f} ", x(a), y(b));
    canvas.add(fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="2"/>)",
                           points, canvas.colour(line.series)));
  }
  for (const Scatter::Point& p : chart.points) {
    const char* colour = canvas.colour(p.series);
    if (p.x_range)
      canvas.add(fmt::format(
          R"(<path d="M{0:.1f} {2:.1f}v-5v10v-5H{1:.1f}v-5v10" fill="none" stroke="{3}"/>)",
          x(p.x_range->first), x(p.x_range->second), y(p.y), colour));
    canvas.add(fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="{:.1f}" fill="{}" {}{}><title>{}</title></circle>)",
        x(p.x), y(p.y), p.radius, colour,
        p.hollow ? fmt::format(R"(fill-opacity="0" stroke="{}")", colour) : R"(opacity=".8")",
        p.command.empty()
            ? ""
            : fmt::format(R"( tabindex="0" data-command="{}")", html_escaped(p.command)),
        html_escaped(p.detail)));
  }
  place_labels(canvas, chart, x, y, frame);
  return canvas.finish(frame.bottom + 40);
}

std::string to_svg(const std::vector<Bar>& bars) {
  double most = 0;
  std::size_t longest = 0;
  for (const Bar& bar : bars) {
    longest = std::max(longest, clipped(bar.name, 32).size());
    for (const Bar::Segment& segment : bar.segments) most = std::max(most, segment.to);
  }
  if (most == 0) return "";
  const double left = 14 + letter_width * static_cast<double>(longest);
  const double scale = (chart_width - 90 - left) / most;
  Canvas canvas;
  double y = 4;
  for (const Bar& bar : bars) {
    canvas.text(left - 8, y + 14, clipped(bar.name, 32), "end");
    for (const Bar::Segment& s : bar.segments) {
      canvas.add(fmt::format(
          R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="19" rx="2" fill="{}"><title>{}</title></rect>)",
          left + scale * s.from, y, std::max(scale * (s.to - s.from) - 1, 1.0),
          canvas.colour(s.series), html_escaped(s.detail)));
    }
    canvas.text(chart_width - 4, y + 14, bar.note, "end");
    y += 24;
  }
  return canvas.finish(y);
}

}  // namespace ridgeline
