// Charts as SVG that stands alone, in the text colour of whatever shows it. All names are escaped.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ridgeline {

struct Scatter {
  struct Point {
    double x = 0;
    double y = 0;
    std::string series = {};  ///< Picks the colour, and goes in the legend.
    std::string detail = {};  ///< Shown on hover.
    std::string label = {};   ///< Left out if there is no room. Earlier points go first.
    double radius = 3.5;
    bool hollow = false;
    std::string command = {};  ///< A page shows it when the point is picked.
    /// The ends of a bar through it, for the error of x.
    std::optional<std::pair<double, double>> x_range = std::nullopt;
  };
  struct Line {
    std::vector<std::pair<double, double>> points;
    std::string series;
  };

  std::string x_title;
  std::string y_title;
  bool logarithmic = false;  ///< Both axes.
  std::vector<Point> points = {};
  std::vector<Line> lines = {};
  /// Dashed lines across the chart; 0 for none.
  double x_limit = 0;
  double y_limit = 0;
  bool logarithmic_y = false;  ///< That axis alone.
  bool y_from_zero = false;
};

/// A horizontal bar, of segments that may leave gaps.
struct Bar {
  struct Segment {
    double from = 0;
    double to = 0;
    std::string series = {};
    std::string detail = {};
  };

  std::string name;
  std::vector<Segment> segments;
  std::string note = {};  ///< At the right.
};

/// Each gives nothing if there is nothing to draw.
std::string to_svg(const Scatter& chart);
std::string to_svg(const std::vector<Bar>& bars);

}  // namespace ridgeline
