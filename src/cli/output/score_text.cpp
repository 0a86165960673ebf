#include "cli/output/score_text.h"

#include <cmath>

#include "cli/output/entries.h"
#include "host/job/scores.h"

namespace redpoll {

namespace {

std::string shown(const Tree& value, std::string_view metric) {
  const double number = value.number().value_or(0);
  return metric.ends_with("accuracy") ? percent(number) : decimals(number, 4);
}

}  // namespace

std::string noisy_score_text(const Tree& metrics, std::string_view prefix) {
  std::vector<std::string> parts;
  for (const char* name : {"accuracy", "mean_absolute_error", "loss"}) {
    const Tree* interval = metrics.find(text(prefix, name, "_interval"));
    if (interval == nullptr) continue;
    parts.push_back(text(name, " ", shown(tree_at(metrics, text(prefix, name)), name), " (",
                         shown(tree_at(*interval, "low"), name), " to ",
                         shown(tree_at(*interval, "high"), name), ")"));
  }
  return text(parts.empty() ? "hidden by the noise" : join(parts), ", over ",
              counted(count_at(metrics, text(prefix, "rounds")), "round"));
}

void add_further_metrics(PrintedRows& rows, const Tree& metrics) {
  for (const std::string& name : metric_names()) {
    if (name != "accuracy" && name != "loss" && !is_on_devices(name) && tree_at(metrics, name).number())
      rows.push_back({name, shown(tree_at(metrics, name), name)});
  }
  if (metrics.find("device_rounds") != nullptr)
    return rows.push_back({"on devices", noisy_score_text(metrics, "device_")});
  if (!tree_at(metrics, "device_loss").number()) return;
  const char* name = tree_at(metrics, "device_accuracy").number() ? "accuracy" : "loss";
  const Tree& spread = tree_at(metrics, text("device_", name, "_spread"));
  rows.push_back(
      {"on devices", text(name, " ", shown(tree_at(metrics, text("device_", name)), name), " over ",
                          counted(count_at(metrics, "scoring_devices"), "device"), "; 8 in 10 have ",
                          shown(tree_at(spread, "p10"), name), " to ", shown(tree_at(spread, "p90"), name))});
}

const char* version_word(const Tree& summary) {
  return count_at(summary, "version") > count_at(summary, "rounds") ? "version" : "round";
}

void add_best(PrintedRows& rows, const Tree& summary, std::string_view round_key) {
  const std::string metric = text_at(summary, "best_metric");
  if (metric.empty()) return;
  rows.push_back({"best", text(version_word(summary), " ", grouped(count_at(summary, round_key)), ", with ",
                               metric, " ", shown(tree_at(summary, "best_value"), metric))});
}

void add_privacy(PrintedRows& rows, const Tree& spend) {
  if (spend.as<Tree::Table>() == nullptr) return;
  const std::optional<double> budget = tree_at(spend, "budget").number();
  // Rounded up, so that it never claims too much.
  const double exact = tree_at(spend, "epsilon").number().value_or(INFINITY);
  const double rounded = std::ceil(1000 * exact) / 1000;
  const bool is_rounded_past_budget = budget && exact <= *budget && rounded > *budget;
  const std::string figures =
      text("epsilon ", is_rounded_past_budget ? text(*budget) : decimals(rounded, 3),
           budget ? text(" of ", *budget) : "", " at delta ", tree_at(spend, "delta").number().value_or(1));
  rows.push_back({"privacy", text_at(spend, "noise") == "seeded"
                                 ? text("none, as the noise is seeded; it would be ", figures)
                                 : figures});
}

}  // namespace redpoll
