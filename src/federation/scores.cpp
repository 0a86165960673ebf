#include "federation/scores.h"

#include <algorithm>
#include <cmath>

namespace redpoll {
namespace {

constexpr std::string_view kOnDevices = "device_";

template <class Number>
std::optional<double> ratio(Number part, auto whole) {
  if (whole == 0) return std::nullopt;
  return static_cast<double>(part) / static_cast<double>(whole);
}

struct Metric {
  const char* name;
  bool rises;  // as the model gets better
  std::optional<double> (*of)(const Score& score);
};

constexpr Metric kMetrics[] = {
    {"loss", false, [](const Score& s) { return std::optional(s.loss()); }},
    {"accuracy", true, [](const Score& s) { return s.accuracy(); }},
    {"top_k_accuracy", true, [](const Score& s) { return ratio(s.top_k_correct, s.top_k_labels); }},
    {"auc", true, [](const Score& s) { return ratio(s.ordered_pairs, s.pairs); }},
    {"perplexity", false,
     [](const Score& s) { return s.tokens > 0 ? std::optional(std::exp(s.loss())) : std::nullopt; }},
    {"mean_absolute_error", false, [](const Score& s) { return ratio(s.absolute_error_sum, s.values); }},
};

double three_digits(double value) {
  constexpr double kSmallest = 1e-9;
  constexpr double kLargest = 1e30;
  if (std::isnan(value) || std::fabs(value) > kLargest) return kLargest;
  if (std::fabs(value) < kSmallest) return 0;
  const double scale = std::pow(10.0, 2 - std::floor(std::log10(std::fabs(value))));
  return std::round(value * scale) / scale;
}

Tree quantiles_of(const Spread& spread) {
  int64_t devices = 0;
  for (const auto& [value, count] : spread) devices += count;
  Tree::Table view;
  for (const auto& [name, percent] :
       {std::pair{"min", 0}, {"p10", 10}, {"median", 50}, {"p90", 90}, {"max", 100}}) {
    int64_t below = 0;
    const auto reached = std::ranges::find_if(spread, [&, wanted = percent * devices](const auto& entry) {
      return 100 * (below += entry.second) >= wanted;
    });
    view.emplace_back(name, reached->first);
  }
  return view;
}

Tree tree_of(const Spread& spread) {
  Tree::List pairs;
  for (const auto& [value, count] : spread) pairs.insert(pairs.end(), {value, count});
  return pairs;
}

Spread spread_in(const Tree::List* pairs) {
  Spread spread;
  for (size_t i = 0; pairs != nullptr && i + 1 < pairs->size(); i += 2)
    spread[(*pairs)[i].number().value_or(0)] = std::llround((*pairs)[i + 1].number().value_or(0));
  return spread;
}

void add_metrics(const Score& score, std::string_view prefix, Tree::Table& view) {
  for (const Metric& metric : kMetrics) {
    const std::optional<double> value = metric.of(score);
    if (value || std::string_view(metric.name) == "accuracy")
      view.emplace_back(text(prefix, metric.name), value);
  }
}

}  // namespace

void ScoreSheet::add(const Score& score) {
  total += score;
  ++reports;
  ++losses[three_digits(score.loss())];
  if (const std::optional<double> accuracy = score.accuracy()) ++accuracies[three_digits(*accuracy)];
}

Tree tree_of(const ScoreSheet& sheet) {
  Tree tree = tree_of(sheet.total);
  auto& fields = std::get<Tree::Table>(tree.value);
  fields.insert(fields.end(), {{"reports", sheet.reports},
                               {"accuracies", tree_of(sheet.accuracies)},
                               {"losses", tree_of(sheet.losses)}});
  return tree;
}

ScoreSheet sheet_in(const Tree& tree) {
  const auto count_at = [&](const char* name) {
    return tree.find_as<int64_t>(name) != nullptr ? *tree.find_as<int64_t>(name) : 0;
  };
  ScoreSheet sheet{{},
                   count_at("reports"),
                   spread_in(tree.find_as<Tree::List>("accuracies")),
                   spread_in(tree.find_as<Tree::List>("losses"))};
  for (const auto& [name, count] : kScoreCounts) sheet.total.*count = count_at(name);
  for (const auto& [name, sum] : kScoreSums) {
    if (const Tree* stored = tree.find(name)) sheet.total.*sum = stored->number().value_or(INFINITY);
  }
  return sheet;
}

std::vector<std::string> metric_names() {
  std::vector<std::string> names;
  for (const std::string_view prefix : {std::string_view(), kOnDevices}) {
    for (const Metric& metric : kMetrics) names.push_back(text(prefix, metric.name));
  }
  return names;
}

Tree::Table metrics_of(const std::optional<Score>& on_data, const std::optional<ScoreSheet>& on_devices) {
  Tree::Table view;
  if (on_data) add_metrics(*on_data, "", view);
  if (!on_devices) return view;
  add_metrics(on_devices->total, kOnDevices, view);
  view.emplace_back("scoring_devices", on_devices->reports);
  if (!on_devices->accuracies.empty())
    view.emplace_back("device_accuracy_spread", quantiles_of(on_devices->accuracies));
  if (!on_devices->losses.empty()) view.emplace_back("device_loss_spread", quantiles_of(on_devices->losses));
  return view;
}

bool reaches_target(const EvaluationSettings& evaluation, const Tree& metrics) {
  const Tree* found = metrics.find(evaluation.target_metric);
  if (!evaluation.target || found == nullptr || !found->number()) return false;
  std::string_view name = evaluation.target_metric;
  if (name.starts_with(kOnDevices)) name.remove_prefix(kOnDevices.size());
  const bool rises = std::ranges::find(kMetrics, name, &Metric::name)->rises;
  return rises ? found->number() >= evaluation.target : found->number() <= evaluation.target;
}

Status check_target(const Job& job, const Tree& metrics) {
  std::vector<std::string> names = metric_names();
  std::erase_if(names, [&](const std::string& name) {
    const Tree* found = metrics.find(name);
    return found == nullptr || !found->number();
  });
  if (!job.evaluation.target || std::ranges::count(names, job.evaluation.target_metric) > 0) return {};
  return invalid(job.place_of("evaluation.target"), " is for ", quote(job.evaluation.target_metric), ", but ",
                 names.empty() ? "the job has no evaluation.data"
                               : text("this job has only ", join(names), "; set evaluation.target_metric"));
}

}  // namespace redpoll
