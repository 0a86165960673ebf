#include "host/job/noisy_metrics.h"

#include <algorithm>
#include <cmath>

#include "host/job/scores.h"

namespace redpoll {
namespace {

constexpr double kDeviationsOf95Percent = 1.959964;

// The metric is the ratio of two sums with independent noise of one deviation. For the true ratio m,
// sum − m · count is Gaussian with 1 + m² times their variance, and the interval has each m that this does
// not rule out (Fieller, 1954). It is bounded only if the count is clearly above zero.
void add_noisy_metric(const NoisyScore& score, size_t index, double largest, const std::string& name,
                      Tree::Table& view) {
  const double count = score.window.sums[0];
  const double sum = score.window.sums[index];
  const double reach = kDeviationsOf95Percent * score.deviation;
  if (count <= reach) {
    view.emplace_back(name, Tree());
    return;
  }
  const auto in_own_units = [&](double ratio) { return largest * (std::clamp(ratio, -1.0, 1.0) + 1) / 2; };
  const double leading = count * count - reach * reach;
  const double half = reach * std::sqrt(sum * sum + leading);
  view.emplace_back(name, in_own_units(sum / count));
  view.emplace_back(name + "_interval", Tree::Table{{"low", in_own_units((sum * count - half) / leading)},
                                                    {"high", in_own_units((sum * count + half) / leading)}});
}

double stored_number(const Tree& tree, std::string_view name) {
  const Tree* found = tree.find(name);
  return found != nullptr ? found->number().value_or(0) : 0;
}

}  // namespace

Tree::Table metrics_of(const NoisyScore& score) {
  const ScoreTerms& terms = score.terms;
  Tree::Table view;
  add_noisy_metric(score, 1, terms.max_loss, "loss", view);
  if (terms.metric != ScoredMetric::kNone) {
    add_noisy_metric(score, 2, terms.metric == ScoredMetric::kError ? terms.max_error : 1,
                     choice_name(terms.metric), view);
  }
  view.emplace_back("rounds", score.window.rounds);
  return view;
}

std::optional<double> worse_end_of(const Tree& metrics, std::string_view name) {
  const Tree* interval = is_on_devices(name) ? metrics.find(text(name, "_interval")) : nullptr;
  if (interval == nullptr) return std::nullopt;
  return stored_number(*interval, is_better_when_higher(name) ? "low" : "high");
}

Tree tree_of(const ScoreWindow& window) {
  return Tree::Table{{"first_round", window.first_round},
                     {"rounds", window.rounds},
                     {"count", window.sums[0]},
                     {"loss", window.sums[1]},
                     {"metric", window.sums[2]}};
}

ScoreWindow score_window_in(const Tree& tree) {
  return {std::llround(stored_number(tree, "first_round")),
          std::llround(stored_number(tree, "rounds")),
          {stored_number(tree, "count"), stored_number(tree, "loss"), stored_number(tree, "metric")}};
}

Tree tree_of(const NoisyScore& score) {
  Tree tree = tree_of(score.window);
  tree["deviation"] = score.deviation;
  tree["metric_name"] = choice_name(score.terms.metric);
  tree["max_loss"] = score.terms.max_loss;
  tree["max_error"] = score.terms.max_error;
  return tree;
}

NoisyScore noisy_score_in(const Tree& tree) {
  NoisyScore score{
      score_window_in(tree),
      stored_number(tree, "deviation"),
      {.max_loss = stored_number(tree, "max_loss"), .max_error = stored_number(tree, "max_error")}};
  for (const ScoredMetric metric : {ScoredMetric::kAccuracy, ScoredMetric::kError}) {
    if (tree.optional_string("metric_name") == choice_name(metric)) score.terms.metric = metric;
  }
  return score;
}

}  // namespace redpoll
