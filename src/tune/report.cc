#include "tilewright/tune/report.h"

#include <algorithm>
#include <cmath>

#include "tilewright/tune/html.h"
#include "tilewright/tune/roofline.h"

namespace tilewright {
namespace {

using html::escaped;

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --ink: #1d2129; --soft: #667085; --line: #dfe3ea; --page: #fff;
        --card: #f6f8fb; --main: #2563c9; --bad: #d1453b }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e8ec; --soft: #98a2b3; --line: #343a46; --page: #16181d; --card: #1f232b; --main: #6ea8ff }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
       max-width: 1100px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2 { font-size: 1.1em; margin: 1.6em 0 .4em } p { color: var(--soft); margin: .3em 0 }
.row { display: flex; flex-wrap: wrap; gap: 0 2em } .row > section { flex: 1 1 420px }
.figures { display: flex; flex-wrap: wrap; gap: .8em; margin-top: 1.2em }
.figures div { flex: 1 1 9em; background: var(--card); border-radius: 8px; padding: .7em 1em; color: var(--soft) }
.figures b { display: block; font-size: 1.4em; color: var(--ink) }
pre { background: var(--card); border-radius: 8px; padding: 1em; font-size: 13px; max-height: 36em }
summary { cursor: pointer; font-weight: 600; margin-top: 1.2em }
table { border-collapse: collapse; width: 100% } th { white-space: nowrap }
td, th { text-align: left; vertical-align: top; padding: .3em 1em .3em 0; border-bottom: 1px solid var(--line) }
svg text { fill: var(--soft); font-size: 12px } .grid { stroke: var(--line) }
.line { fill: none; stroke: var(--main); stroke-width: 2 } .dot { fill: var(--soft); opacity: .55 }
.mark { fill: var(--bad) }
)";

/// Maps values onto the pixels from `first` to `last`.
struct Axis {
  double low;
  double high;
  bool is_logarithmic;
  double first;
  double last;

  double operator()(double value) const {
    const double part = is_logarithmic ? std::log(value / low) / std::log(high / low)
                                       : (value - low) / (high - low);
    return first + std::clamp(part, 0.0, 1.0) * (last - first);
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    if (is_logarithmic && high / low > 5) {
      for (double decade = std::pow(10, std::floor(std::log10(low))); decade <= high;
           decade *= 10) {
        for (const double digit : {1, 2, 5}) {
          if (digit == 1 || high / low < 300) values.push_back(digit * decade);
        }
      }
    } else {
      const double decade = std::pow(10, std::floor(std::log10((high - low) / 2)));
      const double step = decade * ((high - low) / decade > 12  ? 5
                                    : (high - low) / decade > 6 ? 2
                                                                : 1);
      for (int i = 0; i < 12; ++i) values.push_back((std::floor(low / step) + i) * step);
    }
    std::erase_if(values, [&](double value) { return value < low || value > high; });
    return values;
  }
};

class Chart {
 public:
  using Label = std::string (*)(double);
  using Limits = std::pair<double, double>;

  /// The vertical axis is logarithmic.
  Chart(Limits across, bool is_logarithmic, const char* x_title, Limits up, Label y_label)
      : x_{across.first, across.second, is_logarithmic, 92, 510},
        y_{up.first, up.second, true, 260, 12} {
    for (const double tick : x_.ticks()) {
      body_ += fmt::format(
          R"(<path class="grid" d="M{0:.1f} 12V260"/><text x="{0:.1f}" y="277" text-anchor="middle">{1:.4g}</text>)",
          x_(tick), tick);
    }
    for (const double tick : y_.ticks()) {
      body_ += fmt::format(
          R"(<path class="grid" d="M92 {0:.1f}H510"/><text x="86" y="{0:.1f}" dy="4" text-anchor="end">{1}</text>)",
          y_(tick), y_label(tick));
    }
    body_ += fmt::format(R"(<text x="301" y="296" text-anchor="middle">{}</text>)", x_title);
  }

  void line(const std::vector<std::pair<double, double>>& points) {
    body_ += R"(<polyline class="line" points=")";
    for (const auto& [x, y] : points) body_ += fmt::format("{:.1f},{:.1f} ", x_(x), y_(y));
    body_ += "\"/>";
  }

  void dot(double x, double y, bool is_marked, const std::string& title) {
    body_ += fmt::format(
        R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}</title></circle>)",
        is_marked ? "mark" : "dot", x_(x), y_(y), is_marked ? 5 : 3, escaped(title));
  }

  std::string svg(const char* name) const {
    return fmt::format(R"(<svg viewBox="0 0 524 302" role="img" aria-label="{}">{}</svg>)", name,
                       body_);
  }

 private:
  Axis x_;
  Axis y_;
  std::string body_;
};

std::string rate_text(double flops) {
  return flops >= 1e12 ? fmt::format("{:.3g} TFLOP/s", flops * 1e-12)
                       : fmt::format("{:.3g} GFLOP/s", flops * 1e-9);
}

std::string section(const char* title, const std::string& body) {
  return fmt::format("<section><h2>{}</h2>{}</section>\n", title, body);
}

std::string paragraph(const std::string& text) { return "<p>" + escaped(text) + "</p>"; }

std::string folded(const char* title, const std::string& code, bool is_open = false) {
  return fmt::format("<details{}><summary>{}</summary>{}</details>\n", is_open ? " open" : "",
                     title, html::code(code));
}

std::string tuning_curve(const TuningSummary& summary) {
  constexpr double kWidestRange = 100;
  double fastest = summary.best_time;
  double slowest = summary.best_time;
  for (const Trial& trial : summary.history) {
    if (!std::isfinite(trial.seconds)) continue;
    fastest = std::min(fastest, trial.seconds);
    slowest = std::max(slowest, trial.seconds);
  }
  Chart chart({0, summary.seconds * 1.02}, false, "seconds of search",
              {fastest * 0.9, std::min(slowest * 1.1, fastest * kWidestRange)}, duration_text);
  std::vector<std::pair<double, double>> best;
  for (const Trial& trial : summary.history) {
    if (!std::isfinite(trial.seconds)) continue;
    chart.dot(trial.at, trial.seconds, false,
              duration_text(trial.seconds) + ", from " + trial.origin);
    if (!best.empty() && trial.seconds >= best.back().second) continue;
    if (!best.empty()) best.emplace_back(trial.at, best.back().second);
    best.emplace_back(trial.at, trial.seconds);
  }
  if (!best.empty()) best.emplace_back(summary.seconds, best.back().second);
  chart.line(best);
  chart.dot(summary.seconds, summary.best_time, true,
            "The winner of the final race: " + duration_text(summary.best_time));
  return chart.svg("Tuning curve") + paragraph(
                                         "Each dot is a candidate, and the line is the best so "
                                         "far. The red one is the winner, timed again at the end.");
}

std::string roofline_chart(const Roofline& roofline) {
  const std::string bandwidth = fmt::format("{:.3g} GB/s", roofline.peak_bandwidth * 1e-9);
  if (roofline.flops <= 0 || roofline.bytes <= 0) {
    return paragraph(
        fmt::format("It has no arithmetic to count. It moves {:.3g} GB/s, where a copy moves {}.",
                    roofline.bytes / roofline.seconds * 1e-9, bandwidth));
  }
  const double intensity = roofline.flops / roofline.bytes;
  const double rate = roofline.flops / roofline.seconds;
  const double ridge = roofline.peak_flops / roofline.peak_bandwidth;
  const double left = std::min(intensity, ridge) / 10;
  const double right = std::max(intensity, ridge) * 10;
  Chart chart(
      {left, right}, true, "operations for each byte of the parameters",
      {std::min(left * roofline.peak_bandwidth, rate / 2), 2 * std::max(roofline.peak_flops, rate)},
      rate_text);
  chart.line({{left, left * roofline.peak_bandwidth},
              {ridge, roofline.peak_flops},
              {right, roofline.peak_flops}});
  chart.dot(intensity, rate, true, rate_text(rate));
  return chart.svg("Roofline") +
         paragraph(fmt::format("The roof is {} of arithmetic, and {} for a copy of as many bytes.",
                               rate_text(roofline.peak_flops), bandwidth));
}

std::string rejections(const TuningSummary& summary) {
  if (summary.rejected.empty()) return paragraph("None.");
  std::string rows;
  for (const auto& [reason, count] : summary.rejected) {
    const auto first = std::ranges::find(summary.history, reason, &Trial::failure);
    rows += fmt::format("<tr><th>{}</th><td>{}</td><td>{}</td></tr>", escaped(reason), count,
                        first == summary.history.end() ? "" : escaped(first->detail));
  }
  return "<table><tr><th>Reason</th><th>Count</th><th>The first of them</th></tr>" + rows +
         "</table>";
}

std::string description(const Kernel& kernel) {
  std::string text = fmt::format("<p><code>{}</code></p>", escaped(kernel.signature().text())) +
                     paragraph("Compiled for " + kernel.target().description() + ".");
  for (const std::string& note : kernel.notes()) text += paragraph("Note: " + note + ".");
  for (const Variant& variant : kernel.variants())
    text += paragraph(variant.text() + (variant.summary ? "; " + variant.summary->text() : ""));
  return text;
}

}  // namespace

std::string report_html(const Kernel& kernel, const runtime::NamedArrays& inputs) {
  const std::optional<TuningSummary>& summary = kernel.summary();
  std::string figures;
  const auto figure = [&](const std::string& value, const std::string& meaning) {
    figures += fmt::format("<div><b>{}</b>{}</div>", value, meaning);
  };
  std::string roof;
  try {
    const Roofline roofline = measure_roofline(kernel, inputs);
    roof = roofline_chart(roofline);
    figure(duration_text(roofline.seconds), "for one call");
    if (roofline.flops > 0) figure(rate_text(roofline.flops / roofline.seconds), "of arithmetic");
    figure(fmt::format("{:.0f}%", 100 * roofline.floor() / roofline.seconds),
           roofline.is_compute_bound() ? "of the peak rate" : "of a copy's speed");
  } catch (const Error& error) {
    roof = paragraph("Not measured: " + error.message());
    if (summary) figure(duration_text(summary->best_time), "for one call");
  }
  if (summary) {
    figure(fmt::format("{:.2f}×", summary->initial_time / summary->best_time), "the untuned speed");
    figure(std::to_string(summary->trials), fmt::format("trials in {:.1f} s", summary->seconds));
  }
  try {
    if (const std::optional<double> error = kernel.error(inputs))
      figure(fmt::format("{:.1e}", *error), "error against float64, of the largest output");
  } catch (const Error& error) {
    figure("?", escaped(error.message()));
  }
  const std::string name = escaped(kernel.signature().name);
  return fmt::format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{0} - Tilewright</title><style>{1}</style></head>
<body><h1>{0}</h1>{2}<div class="figures">{3}</div>
<div class="row">{4}{5}</div>{6}{7}{8}{9}</body></html>
)",
      name, kStyle, description(kernel), figures,
      section("Tuning", summary ? tuning_curve(*summary)
                                : paragraph("This kernel was compiled without a search.")),
      section("Roofline", roof),
      summary ? section("Rejected candidates", rejections(*summary)) : "",
      folded("Schedule", kernel.trace(), true), folded("Scheduled program", kernel.script()),
      folded("Generated code", kernel.source()));
}

std::string summary_html(const Kernel& kernel) {
  return "<div>" + description(kernel) +
         (kernel.summary() ? paragraph(kernel.summary()->text()) : "") +
         folded("Schedule", kernel.trace()) + folded("Scheduled program", kernel.script()) +
         "</div>";
}

}  // namespace tilewright
