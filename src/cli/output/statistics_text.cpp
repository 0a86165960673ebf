#include "cli/output/statistics_text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <functional>

#include "base/text.h"
#include "cli/output/entries.h"
#include "cli/output/format.h"

namespace redpoll {
namespace {

using NumberText = std::function<std::string(double)>;

double real_at(const Tree& table, std::string_view key) { return tree_at(table, key).number().value_or(0); }

std::string count_text(double count) { return grouped(std::llround(std::clamp(count, 0.0, 1e18))); }
std::string share_text(double share) { return percent(share, 1); }

std::string utc_text(double seconds) {
  const auto time = static_cast<std::time_t>(std::clamp(seconds, -1e12, 1e12));
  std::tm parts{};
  std::array<char, 32> written{};
  ::gmtime_r(&time, &parts);
  return {written.data(), std::strftime(written.data(), written.size(), "%Y-%m-%d %H:%M", &parts)};
}

// The interval is left out if it shows nothing.
void add_estimate(PrintedRows& rows, std::string name, const Tree& estimate, const NumberText& show) {
  if (estimate.find("value") == nullptr)
    return rows.push_back({std::move(name), "unknown", "too few devices have it"});
  const std::string low = show(real_at(estimate, "low"));
  const std::string high = show(real_at(estimate, "high"));
  rows.push_back({std::move(name), show(real_at(estimate, "value")),
                  low == high ? "" : text("(", low, " to ", high, ")")});
}

// Neighbouring bins are joined, so that it fits a line.
std::string histogram_line(std::span<const Tree> bins) {
  constexpr size_t kMaxBars = 50;
  constexpr std::array kBars{"_", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const size_t each = (bins.size() + kMaxBars - 1) / kMaxBars;
  std::vector<double> heights;
  double tallest = 0;
  for (size_t i = 0; i < bins.size(); ++i) {
    if (i % each == 0) heights.push_back(0);
    heights.back() += std::max(0.0, real_at(bins[i], "value"));
    tallest = std::max(tallest, heights.back());
  }
  std::string line;
  for (const double height : heights) {
    const bool is_shown = height > 0 && std::isfinite(tallest);
    line += kBars[is_shown ? static_cast<size_t>(std::ceil(height / tallest * (kBars.size() - 1))) : 0];
  }
  return line;
}

std::string numbers_text(const Tree& column, PrintedRows rows) {
  const std::span<const Tree> bounds = list_at(column, "bounds");
  if (bounds.size() != 2) return "";
  const double low = bounds[0].number().value_or(0);
  const double high = bounds[1].number().value_or(1);
  const int precision =
      static_cast<int>(std::clamp(4 - std::ceil(std::log10(std::max(high - low, 1e-6))), 0.0, 10.0));
  const NumberText plain = [&](double number) { return decimals(number, precision); };
  const bool is_time = text_at(column, "kind") == "time";
  const NumberText show = is_time ? utc_text : plain;
  add_estimate(rows, "below " + show(low), tree_at(column, "below"), share_text);
  add_estimate(rows, "above " + show(high), tree_at(column, "above"), share_text);
  add_estimate(rows, "mean", tree_at(column, "mean"), show);
  add_estimate(rows, "deviation", tree_at(column, "deviation"), is_time ? time_span : plain);
  for (const Tree& quantile : list_at(column, "quantiles"))
    add_estimate(rows, text("quantile ", real_at(quantile, "share")), quantile, show);
  return text(table(rows, "lrl"), "  ", show(low), " ", histogram_line(list_at(column, "histogram")), " ",
              show(high), "\n");
}

std::string column_text(const Tree& column) {
  const bool* is_label = column.find_as<bool>("is_label");
  const std::string title = text("\n", printable(text_at(column, "name")),
                                 is_label != nullptr && *is_label ? " (the label)" : "", "\n");
  PrintedRows rows;
  add_estimate(rows, "missing", tree_at(column, "missing"), share_text);
  if (text_at(column, "kind") != "category") return title + numbers_text(column, std::move(rows));
  add_estimate(rows, "not listed", tree_at(column, "other"), share_text);
  for (const Tree& category : list_at(column, "categories"))
    add_estimate(rows, quote(text_at(category, "name")), tree_at(category, "share"), share_text);
  return title + table(rows, "lrl");
}

}  // namespace

std::string statistics_text(const Tree& summary) {
  const Tree& result = tree_at(summary, "statistics");
  if (result.find("columns") == nullptr) return "";
  const int64_t cap = count_at(result, "weight_cap");
  PrintedRows rows;
  const std::string capped =
      cap == 1 ? "devices with examples" : text("examples, up to ", grouped(cap), " of each device");
  add_estimate(rows, cap == 0 ? "examples" : capped, tree_at(result, "count"), count_text);
  std::string output =
      text("\nStatistics over ", counted(count_at(result, "devices"), "device"),
           cap == 1 ? ", which weigh the same" : "",
           result.find_non_null("privacy") != nullptr ? ", with 95% intervals for the noise" : "", "\n",
           table(rows, "lrl"));
  for (const Tree& column : list_at(result, "columns")) output += column_text(column);
  return output;
}

}  // namespace redpoll
